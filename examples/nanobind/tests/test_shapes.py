import shapes


def test_a_polygon_can_be_made():
    assert shapes.Polygon() is not None


def test_first_corner():
    assert shapes.Polygon().first_corner() == 0

#include <nanobind/nanobind.h>

namespace shapes {
struct Polygon {
    int *volatile corners = nullptr;
    int first_corner() const { return corners[0]; }
};
}  // namespace shapes

NB_MODULE(shapes, module) {
    nanobind::class_<shapes::Polygon>(module, "Polygon")
        .def(nanobind::init<>())
        .def("first_corner", &shapes::Polygon::first_corner);
}

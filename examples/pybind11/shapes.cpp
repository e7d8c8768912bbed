#include <pybind11/pybind11.h>

namespace shapes {
struct Polygon {
    int *volatile corners = nullptr;
    int first_corner() const { return corners[0]; }
};
}  // namespace shapes

PYBIND11_MODULE(shapes, module) {
    pybind11::class_<shapes::Polygon>(module, "Polygon")
        .def(pybind11::init<>())
        .def("first_corner", &shapes::Polygon::first_corner);
}

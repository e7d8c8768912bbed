#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

struct Shelf {
    explicit Shelf(std::string name) : name(name) {}
    std::string name;
    std::vector<std::string> books;
};

PYBIND11_MODULE(with_pybind11, module) {
    pybind11::class_<Shelf>(module, "Shelf")
        .def(pybind11::init<std::string>())
        .def_readwrite("name", &Shelf::name)
        .def("add", [](Shelf &shelf, std::string book) {
            shelf.books.push_back(book);
            return shelf.books;
        });
}

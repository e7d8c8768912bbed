import pybind11
from Cython.Build import cythonize
from setuptools import Extension, setup

options = {"include_dirs": [pybind11.get_include()], "extra_compile_args": ["-O0"]}
modules = [*cythonize("with_cython.pyx"), Extension("with_pybind11", ["bind.cpp"], **options)]
setup(
    name="bound",
    version="1.0",
    ext_modules=modules,
    cffi_modules=["cffi_build.py:builder"],
    install_requires=["cffi"],
    py_modules=[],
)

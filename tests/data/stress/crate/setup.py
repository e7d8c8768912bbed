from setuptools import Extension, setup

setup(name="crate", version="1.0", ext_modules=[Extension("crate", ["crate.c"])])

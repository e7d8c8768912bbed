from setuptools import setup

setup(cffi_modules=["build_shapes.py:builder"], packages=[])

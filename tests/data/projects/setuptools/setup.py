from setuptools import Extension, setup

# Stripped, as many released extensions are.
boom = Extension("boom", ["boom.c"], extra_link_args=["-Wl,--strip-all"])
setup(name="boom", version="1.0", ext_modules=[boom], py_modules=[])

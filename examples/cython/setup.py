"""Build with: python setup.py build_ext --inplace"""

from Cython.Build import cythonize
from setuptools import Extension, setup

from outerbound import embedding

search = Extension(
    "search",
    ["search.pyx"],
    include_dirs=[embedding.get_include()],
    library_dirs=[embedding.get_library_dir()],
    libraries=["outerbound"],
)
setup(name="search", ext_modules=cythonize([search], language_level=3))

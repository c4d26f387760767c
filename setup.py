"""The metadata is in pyproject.toml. This file says which folders make up the package."""

from setuptools import find_packages, setup

setup(packages=find_packages(include=["xrl", "xrl.*"]), package_data={"xrl": ["py.typed"]})

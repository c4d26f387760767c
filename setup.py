"""The metadata is in pyproject.toml. This file says which folders make up the package."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["xrl", "xrl.*"]), "xrl.monitor"],
    package_dir={"xrl": "xrl", "xrl.monitor": "monitor"},
    package_data={"xrl": ["py.typed"], "xrl.monitor": ["templates/*", "static/*.*", "static/*/*"]},
    include_package_data=False,
)

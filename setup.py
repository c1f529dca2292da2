"""Build the package from the metadata in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

here = Path(__file__).parent
parser = ConfigParser()
parser.read(here / "settings.ini", encoding="utf-8")
meta = parser["DEFAULT"]
names = ("pretrained", "transformers", "onnx", "slurm", "tune")
extras = {name: meta[f"{name}_requirements"].split() for name in names}
extras["notebooks"] = meta["notebook_requirements"].split()
extras["all"] = [requirement for extra in extras.values() for requirement in extra]
extras["dev"] = extras["all"] + meta["dev_requirements"].split()
extras["bench"] = meta["bench_requirements"].split()

setup(
    name=meta["lib_name"],
    version=meta["version"],
    description=meta["description"],
    long_description=(here / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    keywords=meta["keywords"].split(),
    author=meta["author"],
    license=meta["license"],
    python_requires=f">={meta['min_python']}",
    packages=find_packages(include=["nes_nb", "nes_nb.*"]),
    include_package_data=False,
    package_data={"nes_nb": ["py.typed", "assets/*"]},
    install_requires=meta["requirements"].split(),
    extras_require=extras,
)

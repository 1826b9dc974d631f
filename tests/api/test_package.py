"""The package as a user's own project sees it, and its public surface."""

import ast
import graphlib
import importlib
import inspect
import pkgutil
import re
import sys
import zipfile
from pathlib import Path

import grimp
import pytest
import yaml
from support.installs import install
from support.launch import BIN, ROOT, TOY, main

import cyclegan_runner as cr

LINKED = ("base", "data_loader", "models", "trainers", "utils")
PUBLIC_MODULES = [
    "cyclegan_runner",
    "cyclegan_runner.model_trainer_builder",
    *(
        f"cyclegan_runner.{package}.{module.name}"
        for package in LINKED
        for module in pkgutil.iter_modules([ROOT / package])
        if not module.name.startswith("_")
    ),
]


@pytest.fixture(scope="module", params=["wheel", "editable"])
def python(request, tmp_path_factory):
    if request.param == "wheel":
        return request.getfixturevalue("installed")
    return install(tmp_path_factory.mktemp("editable"), editable=True)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def test_the_wheel_has_one_top_level_name(installed):
    [wheel] = installed.parents[1].glob("*.whl")
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in tops if not name.endswith(".dist-info")} == {"cyclegan_runner"}


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_user_s_own_modules_stay_theirs(python, ours_first):
    write(dict.fromkeys(["utils.py", "base.py", "inference.py", "main.py", "models/net.py"], "MINE = True"))
    write({"trainers/__init__.py": "MINE = True", "data_loader/weights.bin": ""})
    imports = ["import cyclegan_runner as cr; cr.train, cr.load", "import utils, base, inference, trainers, models.net"]
    script = """
assert utils.MINE and base.MINE and inference.MINE and trainers.MINE and models.net.MINE
import sys, data_loader.cyclegan_dataloader as short, cyclegan_runner.data_loader.cyclegan_dataloader as full
assert short is full and "tensorflow" not in sys.modules
"""
    write({"script.py": "\n".join(imports if ours_first else imports[::-1]) + script})
    main("script.py", program=[python])
    assert "horse2zebra" in main("configs", program=[python.with_name("cyclegan-runner")])


@pytest.mark.parametrize("first", ["import cyclegan_runner", "pass"])
def test_short_and_full_names_are_the_same_modules_in_a_clone(first):
    script = f"""{first}
import model_trainer_builder, base.callback, utils.errors
import cyclegan_runner as cr, cyclegan_runner.model_trainer_builder as builder
assert base.callback.Callback is cr.Callback and utils.errors.UsageError is cr.UsageError
assert model_trainer_builder is builder and base is cr.base
"""
    main("-c", script, program=[sys.executable], cwd=ROOT)


@pytest.mark.slow
def test_mypy_sees_our_types(installed):
    script = (
        "import cyclegan_runner as cr\nreveal_type(cr.train().config.trainer.batch_size)\ncr.train(gpus='2')\ncr.trian"
    )
    write({"script.py": script})
    settings = "[mypy]\n[mypy-tensorflow.*,keras.*,IPython.*,matplotlib.*,huggingface_hub.*]\nfollow_imports = skip"
    write({"mypy.ini": settings})  # Only to save time.
    output = main("--python-executable", installed, "script.py", program=[BIN / "mypy"], expected=1)
    assert re.search(r'Revealed type is "(builtins\.)?int"', output) and "Found 2 errors" in output
    assert 'Argument "gpus"' in output and '"trian"' in output


@pytest.mark.slow
def test_an_installed_run_s_snapshot_runs_without_the_package(installed):
    main("--config", TOY, "trainer.max_steps=1", program=[installed, "-m", "cyclegan_runner"])
    [copy] = Path("experiments/toy/source").glob("*/main.py")
    assert yaml.safe_load(main("--print-config", program=[sys.executable, copy]))["exp"]["name"] == "demo"


def test_importing_us_changes_nothing_for_other_libraries():
    script = """
import logging, warnings, PIL.Image
state = lambda: (PIL.Image.MAX_IMAGE_PIXELS, logging.getLogger("tifffile").level, str(warnings.filters).count("PIL"))
before = state()
import cyclegan_runner as cr
cr.read_image, cr.train, cr.evaluate
assert state() == before and before[0]
"""
    main("-c", script, program=[sys.executable], cwd=ROOT)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_each_public_definition_has_a_docstring_and_is_in_the_manual(name):
    module, manual = importlib.import_module(name), (ROOT / "docs/api.md").read_text()
    assert f"`{name}`" in manual or f"`{name.removeprefix('cyclegan_runner.')}`" in manual
    for public in module.__all__:
        assert re.search(rf"`(cr\.)?{public}\b", manual), public
        value = getattr(module, public)
        if inspect.isfunction(value) or (inspect.isclass(value) and value.__module__.startswith("cyclegan_runner")):
            assert value.__doc__ and not value.__doc__.startswith(f"{public}("), public
            for member_name, member in vars(value).items():
                if not member_name.startswith("_") and (inspect.isroutine(member) or isinstance(member, property)):
                    assert getattr(value, member_name).__doc__, f"{public}.{member_name}"
    assert set(cr.__all__) <= set(dir(cr))


def test_a_module_with_an_underscore_is_used_only_in_its_own_package():
    sources = [path for folder in (*LINKED, "cyclegan_runner/_internal") for path in (ROOT / folder).rglob("*.py")]
    for path in (*sources, *ROOT.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            for alias in node.names if isinstance(node, ast.ImportFrom) and node.module != "__future__" else ():
                top, *parts = f"{node.module}.{alias.name}".split(".")
                if top == "cyclegan_runner" and any(re.match("_(?!_|internal)", part) for part in parts):
                    assert parts[0] == path.parent.name, f"{path} imports {node.module}.{alias.name}"


def test_the_parts_of_the_layers_import_each_other_without_cycles():
    """`lint-imports` checks the order of the layers, and this checks what is inside each."""

    def part(module):
        names = module.split(".")[1:]
        return ".".join(names[: {"_internal": 3, "utils": 2}.get(names[0], 1)]) if names else ""

    graph, needs = grimp.build_graph("cyclegan_runner", exclude_type_checking_imports=True, cache_dir=None), {}
    for module in graph.modules:
        imported = set(map(part, graph.find_modules_directly_imported_by(module)))
        needs.setdefault(part(module), set()).update(imported - {part(module)})
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("base") < order.index("models") < order.index("trainers")


def test_no_command_loads_tensorflow_before_it_has_checked_its_arguments():
    names = [file.stem for file in (ROOT / "cyclegan_runner/_internal/entry/commands").glob("[!_]*.py")]
    imports = "".join(f"import cyclegan_runner._internal.entry.commands.{name}\n" for name in names)
    main("-c", imports + "import sys; assert 'tensorflow' not in sys.modules", program=[sys.executable], cwd=ROOT)

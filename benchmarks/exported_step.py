"""Our real training step as StableHLO, for timing on a GPU machine that has JAX but no TensorFlow.

    python benchmarks/exported_step.py export FOLDER CONFIG [key=value ...]    # needs TensorFlow, and no GPU
    python benchmarks/exported_step.py time FOLDER STEPS REPORT_EVERY          # needs JAX and NumPy alone

`speed.py --export` and `--exported` call these. Weights are made from a seed on both sides, so the folder is small.
"""

import gzip
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

CHECKED_STEPS = 2  # The second depends on the first one's update.
MOST_STORED, PROGRAM = 1024, "step.mlir.gz"
TOLERANCE = {"float32": 0.02, "mixed_bfloat16": 0.1}


def stand_in(number: int, array: np.ndarray) -> dict[str, Any]:
    """Describes one of the program's arguments: a small one by its values, and a large one by their statistics."""
    about = {"shape": array.shape, "dtype": array.dtype.name}
    if array.size <= MOST_STORED:
        return about | {"values": array.tolist()}
    return about | {"seed": number, "mean": float(array.mean()), "spread": float(array.std())}


def array_for(spec: dict[str, Any]) -> np.ndarray:
    if "values" in spec:
        return np.array(spec["values"], spec["dtype"])
    return np.random.default_rng(spec["seed"]).normal(spec["mean"], spec["spread"], spec["shape"]).astype(spec["dtype"])


def export(folder: Path, config_file: str, *overrides: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from cyclegan_runner._internal.services.cluster.devices import load_tensorflow  # noqa: PLC2701

    load_tensorflow()
    import tensorflow as tf

    from cyclegan_runner._internal.services.step.inputs import keyed_sample, packed  # noqa: PLC2701
    from cyclegan_runner.model_trainer_builder import build_model_and_trainer, get_data_loader
    from cyclegan_runner.utils.config import process_config

    config = process_config(config_file, overrides=[*overrides, "trainer.jit=true"], cpu=True)
    by_handle = {}

    def noted(create: Any, **arguments: Any) -> tf.Variable:
        variable = create(**arguments)
        by_handle[id(variable.handle)] = variable
        return variable

    with tf.variable_creator_scope(noted):
        trainer = build_model_and_trainer(config, get_data_loader(config))[1]
    step = trainer._compiled_step  # noqa: SLF001
    batch = packed([keyed_sample(trainer.data_loader, n) for n in range(trainer.global_batch)], 1, True)
    traced = step.traced(batch).get_concrete_function(batch)
    variables = [by_handle[id(handle)] for handle in traced.captured_inputs]

    @tf.function(jit_compile=True, autograph=False)
    def whole(*arrays: tf.Tensor) -> tf.Tensor:
        for variable in variables:  # So that each is an argument and a result of the program, in this order.
            variable.assign(variable.read_value())
        return traced(dict(zip(batch, arrays, strict=True)))

    specs = list(itertools.starmap(stand_in, enumerate([*batch.values(), *(each.numpy() for each in variables)])))
    arrays = [tf.constant(array_for(spec)) for spec in specs[: len(batch)]]
    for variable, spec in zip(variables, specs[len(batch) :], strict=True):
        variable.assign(array_for(spec))
    folder.mkdir(parents=True, exist_ok=True)
    program = whole.experimental_get_compiler_ir(*arrays)(stage="stablehlo")
    # TensorFlow leaves this one op of another dialect, which JAX's GPU plug-in refuses. Both ops change nothing.
    (folder / PROGRAM).write_bytes(gzip.compress(program.replace("mhlo.copy", "stablehlo.convert").encode(), 1))
    losses = [whole(*arrays).numpy().tolist() for _ in range(CHECKED_STEPS)]
    about: dict[str, Any] = {"batch": specs[: len(batch)], "variables": specs[len(batch) :], "losses": losses}
    about["tolerance"] = TOLERANCE[trainer.config.trainer.precision]
    (folder / "about.json").write_text(json.dumps(about))


def time_steps(folder: Path, steps: int, report_every: int) -> None:
    """Prints a JSON line every so many steps, as torch_peer.py does. Fails if the losses are not TensorFlow's."""
    import jax
    from jax.extend.backend import get_backend, get_compile_options

    jax.config.update("jax_enable_x64", True)
    about = json.loads((folder / "about.json").read_text())
    text, options = gzip.decompress((folder / PROGRAM).read_bytes()).decode(), get_compile_options(1, 1)
    program = get_backend().compile_and_load(text, jax.devices()[:1], options)
    batch, variables = ([jax.device_put(array_for(spec)) for spec in about[part]] for part in ("batch", "variables"))
    for step in range(1, steps + 1):
        losses, *variables = program.execute([*batch, *variables])
        if step <= CHECKED_STEPS:
            expected = np.array(about["losses"][step - 1])
            gap = np.max(np.abs(np.asarray(losses) - expected) / np.maximum(np.abs(expected), 0.1))
            print(f"Step {step} on {jax.devices()[0].device_kind}: losses within {gap:.1e} of ours", file=sys.stderr)
            if not gap <= about["tolerance"]:
                sys.exit(f"JAX gives the losses {losses}, and TensorFlow gave {expected}")
        if step % report_every == 0:
            losses.block_until_ready()
            print(json.dumps({"step": step, "time": time.time()}), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["export", folder, config, *overrides]:
            export(Path(folder), config, *overrides)
        case ["time", folder, steps, every]:
            time_steps(Path(folder), int(steps), int(every))
        case _:
            sys.exit(__doc__)

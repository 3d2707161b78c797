"""`python -m ascend_ops run`, against plain Python and with the real libraries."""

import json
import os
import re
import signal
import subprocess
import sys
import venv

import pytest
from support.emulation import TORCHVISION, emulate_python

RUN = ["-m", "ascend_ops", "run"]

DESCRIBE = """
import json, os, sys
main = sys.modules["__main__"]
print(json.dumps({
    "argv": sys.argv, "path": sys.path, "name": __name__, "file": main.__file__,
    "spec": main.__spec__ and main.__spec__.name, "flags": str(sys.flags),
    "options": [sys.warnoptions, sys._xoptions, sys.stdout.write_through],
    "cores": sorted(os.sched_getaffinity(0)), "torch": "torch" in sys.modules,
    "own": getattr(sys.modules.get("sitecustomize"), "OWN", None), "input": input(),
    "environment": {k: v for k, v in os.environ.items() if "PYTHONPATH" != k and "_RUN_" not in k},
}))
"""
# Unpatched, this torchvision does not even import. Of two equal boxes, one stays.
SUPPRESS = """
import torch

def kept(_=None):
    import torchvision
    boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 2, 2], [5, 5, 6, 6.0]])
    return torchvision.ops.nms(boxes, torch.tensor([0.1, 0.9, 0.5]), 0.5).tolist()
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, status=0, path=(), **variables):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), **variables},
            input="typed\n",
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def write(tmp_path):
    def file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return name

    return file


def applied(done):
    assert "going on without" not in done.stderr, done.stderr
    return re.findall(r"ascend_ops: applied (\w+)\(\)", done.stderr)


@pytest.mark.parametrize("program", [["tools/train.py"], ["-m", "tools.train"]], ids=str)
@pytest.mark.parametrize(
    ("options", "command"),
    [
        ([], RUN),
        (["-W", "error", "-Xutf8", "-uO"], ["-W", "error", "-Xutf8", "-uOm", *RUN[1:]]),
        (["-B"], ["-B", "-mascend_ops", "run"]),
    ],
)
def test_the_program_sees_what_plain_python_gives_it(python, write, program, options, command):
    write("tools/train.py", DESCRIBE)
    write("own/sitecustomize.py", "OWN = 'mine'")
    arguments = [*program, "a b", "--help", "-m", "ascend_ops", "run", "--", ""]
    variables = {"OMP_PROC_BIND": "true", "PYTHONUNBUFFERED": ""}

    plain = python(*options, *arguments, path=["own"], **variables)
    ours = python(*command, *arguments, path=["own"], **variables)

    assert json.loads(ours.stdout) == json.loads(plain.stdout)
    assert json.loads(ours.stdout)["own"] == "mine" and ours.stderr == ""


@pytest.mark.parametrize(
    ("text", "status"), [("raise SystemExit(7)", 7), ("1 / 0", 1), ("import absent", 1), ("(", 1)]
)
def test_the_exit_status_and_the_traceback_are_the_programs(python, write, text, status):
    script = write("train.py", text)
    assert python(*RUN, script, status=status).stderr == python(script, status=status).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_program(write, tmp_path, number):
    text = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(42))
print("ready", flush=True)
for _ in range(6000):
    time.sleep(0.1)
"""
    command = [sys.executable, *RUN, write("train.py", text)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
    assert process.returncode == (42 if number == signal.SIGUSR1 else -number)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (RUN, "needs a script"),
        ([*RUN, "-m"], "got ['-m']"),
        ([*RUN, "-I", "train.py"], "got ['-I']"),
        (["-I", *RUN, "train.py"], "-E, -I and -S"),
        ([*RUN, "absent.py"], "absent.py': [Errno 2]"),
    ],
)
def test_a_bad_command_is_named(python, command, message):
    assert message in python(*command, status=2).stderr


def test_the_rank_from_torchs_older_launcher_reaches_the_program(python, write):
    script = write("train.py", "import sys; print(*sys.argv)")
    done = python("-m", "ascend_ops", "--local-rank=1", "run", script, "config.py")
    assert done.stdout == "train.py --local-rank=1 config.py\n"


def test_a_child_of_another_environment_is_left_alone(python, write, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    write("own/sitecustomize.py", "import builtins; builtins.OWN = 'mine'")
    write("child.py", "import torchvision; print(OWN, torchvision.NAME)")
    write("torchvision.py", "NAME = 'theirs'")
    script = write("train.py", "import os; os.system('other/bin/python child.py')")

    done = python(*RUN, script, path=["own"])

    assert (done.stdout, done.stderr) == ("mine theirs\n", "")


def test_asking_whether_a_library_is_there_imports_nothing(python, write):
    text = """
import importlib.util, sys
print([bool(importlib.util.find_spec(name)) for name in ("torchvision", "mmcv")])
print({"torch", "ascend_ops", "torchvision"} & set(sys.modules))
"""
    done = python(*RUN, write("train.py", text), path=[TORCHVISION])
    assert (done.stdout, done.stderr) == ("[True, False]\nset()\n", "")


def test_a_patch_comes_with_the_import_and_one_that_fails_stops_nothing(python, write):
    write("mmcv/__init__.py", "__version__ = '1.7.0'")
    script = write("train.py", f"{SUPPRESS}\nprint(kept())\nimport mmcv\nprint(mmcv.__version__)")

    done = python(*RUN, script, path=[TORCHVISION])

    assert done.stdout == "[1, 2]\n1.7.0\n"
    first, second = re.findall("ascend_ops: (.*)", done.stderr)
    assert first == "applied patch_torchvision()"
    assert re.fullmatch(r"going on without patch_mmcv\(\), .* got 1.7.0", second)


@pytest.mark.slow
def test_dataloader_workers_of_every_kind_and_the_patch_is_said_once(python, write):
    text = """
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        print(*torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=kept, multiprocessing_context=method
        ))
        kept()  # only now, so that the forked worker had to import it
"""
    done = python(*RUN, write("train.py", SUPPRESS + text), path=[TORCHVISION])

    assert done.stdout == "[1, 2]\n" * 3
    assert applied(done) == ["patch_torchvision"] * 2  # by the forked worker, and by its parent


@pytest.mark.slow
@pytest.mark.parametrize("outside", [True, False], ids=["run torchrun", "torchrun run"])
def test_torchrun(python, write, tmp_path, outside):
    text = 'import os, sys\nopen(os.environ["RANK"], "w").write(f"{kept()} {sys.argv}")'
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    torchrun += ["--nproc-per-node=2"]
    command = [*RUN, *torchrun] if outside else [*torchrun, *RUN]

    python(*command, write("train.py", SUPPRESS + text), "config.py", path=[TORCHVISION])

    for rank in "01":
        assert (tmp_path / rank).read_text() == "[1, 2] ['train.py', 'config.py']"


@pytest.mark.slow
@pytest.mark.parametrize("first", ["torch", "torch_npu", "ascend_ops"])
def test_complex_values_on_the_npu_whichever_import_comes_first(write, tmp_path, first):
    text = f"import {first}, torch\nprint(torch.tensor([1 + 2j, 3 + 4j]).npu()[[1]].tolist())"
    search_path = f"{TORCHVISION}:{TORCHVISION.with_name('torch-npu')}"

    done = emulate_python(*RUN, write("train.py", text), cwd=tmp_path, PYTHONPATH=search_path)

    assert done.stdout == "[(3+4j)]\n" and applied(done).count("patch_complex") == 1


@pytest.mark.slow
def test_transformers_and_a_program_that_patches_and_unpatches_by_itself(python, write):
    text = """
import ascend_ops
ascend_ops.patch_transformers()
from transformers import DeformableDetrConfig, DeformableDetrModel, ResNetConfig

def homes():
    backbone = ResNetConfig(depths=[1], hidden_sizes=[8], embedding_size=8, out_features=["stage1"])
    config = DeformableDetrConfig(
        backbone_config=backbone, d_model=32, encoder_layers=1, decoder_layers=1
    )
    layers = [m for m in DeformableDetrModel(config).modules() if hasattr(m, "sampling_offsets")]
    return {type(layer.attn).__module__.split(".")[0] for layer in layers}

print(homes())
ascend_ops.unpatch_transformers()
print(homes())
"""
    by_itself = python(*RUN, write("train.py", text), path=[TORCHVISION])
    text = text.replace("ascend_ops.patch_transformers()", "")
    by_run = python(*RUN, write("train.py", text), path=[TORCHVISION])

    assert by_itself.stdout == by_run.stdout == "{'ascend_ops'}\n{'transformers'}\n"
    assert applied(by_run) == ["patch_torchvision", "patch_transformers"]

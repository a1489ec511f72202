"""What KubeRay's schema cannot check: that the manifests, the image and the command line agree."""

import re
import shlex
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[2] / "launch/kuberay"
JOB = yaml.safe_load((FOLDER / "rayjob.yaml").read_text())["spec"]
CLUSTER = JOB["rayClusterSpec"]
PROGRAM, *ARGUMENTS = shlex.split(JOB["entrypoint"])


def flag(name):
    return ARGUMENTS[ARGUMENTS.index(name) + 1]


def test_the_entrypoint_uses_flags_that_exist(cli):
    assert PROGRAM == "bias-eval"
    known = re.findall(r"--[\w-]+", cli(ARGUMENTS[0], "--help").out)
    assert {word for word in ARGUMENTS if word.startswith("--")} <= set(known)


def test_the_replicas_fill_the_workers():
    (group,) = CLUSTER["workerGroupSpecs"]
    gpus = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
    assert int(flag("--replicas")) == group["replicas"] * (gpus // int(flag("--tp")))


def test_the_image_has_the_ray_and_the_vllm_that_are_named_elsewhere():
    dockerfile = (FOLDER / "Dockerfile").read_text()
    assert f'"ray[default]=={CLUSTER["rayVersion"]}"' in dockerfile
    release = re.search(r"^FROM vllm/vllm-openai:v(\d+\.\d+)", dockerfile, re.MULTILINE)[1]
    assert f'"vllm>={release}' in (FOLDER.parents[1] / "pyproject.toml").read_text()


def test_every_pod_mounts_the_volume_that_keeps_the_run():
    claim = yaml.safe_load((FOLDER / "volume.yaml").read_text())["metadata"]["name"]
    for group in [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]:
        pod = group["template"]["spec"]
        (name,) = [each["name"] for each in pod["volumes"] if each.get("persistentVolumeClaim") == {"claimName": claim}]
        (mount,) = [each["mountPath"] for each in pod["containers"][0]["volumeMounts"] if each["name"] == name]
        assert Path(flag("--out")).is_relative_to(mount)

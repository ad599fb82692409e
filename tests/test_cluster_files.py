"""The files for EC2, held against the commands that Ray's launcher makes of them. None is run."""

import json
import re
import shlex

import pytest
from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
from ray.autoscaler._private.command_runner import DockerCommandRunner
from ray.autoscaler._private.util import prepare_config
from ray.autoscaler.tags import TAG_RAY_CLUSTER_NAME
from ruamel.yaml import YAML
from support import REPOSITORY

CLUSTER = REPOSITORY / "cluster"
DOCKERFILE = (CLUSTER / "Dockerfile").read_text()
ROLES = YAML(typ="safe", pure=True).load(CLUSTER / "aws-roles.yaml")["Resources"]


@pytest.fixture(scope="module")
def config():
    return prepare_config(YAML(typ="safe", pure=True).load(CLUSTER / "aws.yaml"))


def docker_run(config, as_head):
    """The launcher's command, on a host that only tells it the image's environment."""
    runner = DockerCommandRunner(
        config["docker"],
        log_prefix="",
        node_id="node",
        provider=None,
        auth_config=config["auth"],
        cluster_name=config["cluster_name"],
        process_runner=None,
        use_internal_ip=True,
    )
    variables = " ".join(re.findall(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)).split()
    commands = []

    def host(command, **options):
        commands.append(command)
        return json.dumps(variables).encode() if ".Config.Env" in command else b"docker"

    runner.ssh_command_runner.run = host
    runner.run_init(as_head=as_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: ""}, sync_run_yet=True)
    (line,) = [each for each in commands if each.startswith("docker run")]
    return " ".join(shlex.split(line))


def role_of(config, node_type):
    name = config["available_node_types"][node_type]["node_config"]["IamInstanceProfile"]["Name"]
    profiles = {each["Properties"].get("InstanceProfileName"): each for each in ROLES.values()}
    return profiles[name]["Properties"]["Roles"][0]["Ref"]


@pytest.mark.parametrize("as_head", [True, False])
def test_a_container_gets_its_token_and_only_a_workers_asks_for_gpus(config, as_head):
    line = docker_run(config, as_head)
    (user,) = re.findall(r"^USER (\w+)", DOCKERFILE, re.MULTILINE)
    assert f":/home/{user}/.ray/auth_token " in line and f"--uid 1000 {user}" in DOCKERFILE
    assert ("--gpus all" in line) != as_head


def test_each_node_has_a_named_ami_and_can_pull_the_image(config):
    registry = config["docker"]["image"].partition("/")[0]
    (login,) = config["initialization_commands"]
    assert login.endswith(registry) and f"--region {config['provider']['region']} " in login
    assert f".{config['provider']['region']}." in registry
    for name, node_type in config["available_node_types"].items():
        assert node_type["node_config"]["ImageId"] == "AMI"
        policies = ROLES[role_of(config, name)]["Properties"]["ManagedPolicyArns"]
        assert {"Ref": "Storage"} in policies and "ContainerRegistry" in str(policies)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_the_head_may_give_workers_their_role_and_end_this_clusters_nodes(config):
    (policy,) = ROLES[role_of(config, "head")]["Properties"]["Policies"]
    allowed = {
        action: each for each in policy["PolicyDocument"]["Statement"] for action in each["Action"]
    }
    assert allowed["iam:PassRole"]["Resource"] == {"Fn::GetAtt": [role_of(config, "gpu"), "Arn"]}
    assert allowed["ec2:TerminateInstances"]["Condition"]["StringEquals"] == {
        f"aws:ResourceTag/{TAG_RAY_CLUSTER_NAME}": config["cluster_name"]
    }


def test_the_image_gets_every_package_of_the_wheel():
    packages = re.search(r"packages = (\[.*\])", (REPOSITORY / "pyproject.toml").read_text())[1]
    for package in json.loads(packages):
        assert f"COPY {package} /opt/mtsweep/{package}\n" in DOCKERFILE

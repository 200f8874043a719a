"""How the launcher reads its options, and how launchers meet.

What Paddle accepts is expected to mean what it does to Paddle 3.3.1's launcher. Only loopback is
ever connected to: other addresses are parsed, on a machine that is stood in for.
"""

import itertools
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import oarlock.distributed as dist
from oarlock.distributed import environment, rendezvous
from oarlock.distributed.launch import machines
from oarlock.distributed.launch.options import parsed

A, B, C = "10.77.0.1", "10.77.0.2", "10.77.0.3"
ALONE = (1, 0, ("127.0.0.1", 0))


@pytest.fixture(autouse=True)
def own_environment():
    kept = {k: x for k, x in os.environ.items() if not k.startswith(("PADDLE_", "POD_", "CUDA_"))}
    with mock.patch.dict(os.environ, kept, clear=True):
        yield


@pytest.fixture
def on_machine_b(monkeypatch):
    """As on Debian, its own name gives a loopback address."""
    names = {"a": A, "b": "127.0.1.1", "localhost": "127.0.0.1"}

    def resolved(host, port):
        return socket.AF_INET, (names.get(host, host), port)

    monkeypatch.setattr(rendezvous, "_resolved", resolved)
    monkeypatch.setattr(rendezvous, "is_own", lambda x: x == B or rendezvous.is_loopback(x))
    monkeypatch.setattr(machines, "meet", lambda *_: pytest.fail("it was not refused"))


def arguments_of(line):
    """A shell's line, whose variables are set."""
    words = line.split()
    while words and words[0][0].isupper():
        os.environ.update([words.pop(0).split("=")])
    return [*words, "-m", "this"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"--nnodes 3 --rank 2 --master {A}:7", (3, 2, (A, 7))),
        (f"--nnodes 2:2 --rank -1 --master {A}:7", (2, None, (A, 7))),
        ("PADDLE_NNODES=3 PADDLE_RANK=1 PADDLE_MASTER=a:7 --rank 0 --nnodes 1", (3, 1, ("a", 7))),
        ("PADDLE_TRAINER_ID=1 --nnodes 2 --master a:7 --rank 0", (2, 1, ("a", 7))),
        ("PADDLE_TRAINER_ID=1 PADDLE_RANK=0 --nnodes 2 --master a:7", (2, 0, ("a", 7))),
        (f"--ips {A},{C},{B}", (3, 2, (A, 6070))),
        ("PADDLE_IPS=a,b PADDLE_START_PORT=9 --rank 0", (2, 1, ("a", 9))),
        ("POD_IP=127.0.0.3 --ips 127.0.0.2,127.0.0.3", (2, 1, ("127.0.0.2", 6070))),
        (f"--ips {A},{B} --master {C}:7 --rank 0", (2, 0, (C, 7))),
        (f"PADDLE_TRAINER_ENDPOINTS={A}:7,{A}:8,{B}:7,{B}:8", (2, None, (A, 7))),
        (f"PADDLE_TRAINER_ENDPOINTS={A},{B}", (2, None, (A, 6768))),
        (
            f"PADDLE_TRAINER_ENDPOINTS={A}:7 DISTRIBUTED_TRAINER_ENDPOINTS=a:8,b:8",
            (2, None, ("a", 8)),
        ),
        (
            f"PADDLE_LAUNCH_WITH_ARGS=1 PADDLE_TRAINER_ENDPOINTS={C}:7 --ips a,b",
            (2, 1, ("a", 6070)),
        ),
        (f"POD_IP={B} PADDLE_AUTO_CLUSTER=0 --run_mode collective --log_level DEBUG", ALONE),
        ("PADDLE_TRAINER_ID=3 PADDLE_TRAINERS_NUM=4 PADDLE_MASTER=a:7 --nnodes 1", ALONE),
        ("--ips 127.0.0.1 --legacy false --elastic_level 1 --log_overwrite true", ALONE),
    ],
)
def test_the_machines_that_options_describe(on_machine_b, line, expected):
    assert machines.described_by(parsed(arguments_of(line))) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("absent.py", "neither a Python file nor a program"),
        ("--worker_num=2", "unrecognized"),
        ("--nproc_per_node=0", "at least 1"),
        ("PADDLE_NPROC_PER_NODE=two", "cannot use PADDLE_NPROC_PER_NODE=two"),
        ("--log_level=loud", "only debug, info"),
        ("CUDA_VISIBLE_DEVICES=1,2,3 --gpus 0,1", "the visible ones are 1,2,3"),
        ("PADDLE_NNODES=2", "PADDLE_NNODES gives 2 machines, which need --master"),
        ("PADDLE_RANK=1", "PADDLE_RANK is 1, but --nnodes is 1"),
        ("PADDLE_TRAINERS_NUM=2", "would train alone"),
        ("PADDLE_MASTER=a:7", "names another machine"),
        ("--master=nowhere", "host:port"),
        ("--nnodes=2 --master=a:0", "port 0"),
        ("--nnodes=2 --master=a:7 --rank=2", "only 2 machines"),
        (f"--nnodes=2 --master=a:7 --host={C}", "does not have"),
        ("--nnodes=3 --ips=a,b", "lists 2, but --nnodes gives 3"),
        (f"--ips={A},{C}", "has 0 of the addresses"),
        ("--nnodes=2 --master=b:7", "b is a loopback address here (127.0.1.1)"),
        ("--nnodes=2 --master=127.0.1.1:7 --rank=0", "loopback"),
        ("--nnodes=2 --master=a:7 --host=b", "loopback"),
        ("--ips=b,a", "loopback"),
        ("--ips=127.0.0.1,a", "loopback"),
        ("--nnodes=2:4", "elastic"),
        ("--master=etcd://a:7", "etcd"),
        ("PADDLE_RUN_MODE=ps", "only collective"),
        ("PADDLE_SERVERS_ENDPOINTS=a:7", "parameter server"),
        ("--trainer_num=2", "parameter server"),
        ("--auto_tuner_json=tune.json", "automatic parallelism"),
        ("--legacy=true", "legacy"),
    ],
)
def test_what_is_refused(on_machine_b, line, words, capsys):
    with pytest.raises(SystemExit):
        dist.launch(arguments_of(line))
    assert words in capsys.readouterr().err


def test_a_masters_name_may_be_published_late(on_machine_b, monkeypatch):
    answers = itertools.chain([ValueError("cannot find it")] * 2, itertools.repeat(A))
    monkeypatch.setattr(rendezvous, "address_of", mock.Mock(side_effect=answers))
    monkeypatch.setattr(machines.time, "sleep", lambda _: None)
    options = parsed(arguments_of("--nnodes=2 --master=late:7"))
    assert machines.described_by(options) == (2, None, ("late", 7))


def test_a_rank_of_another_launcher_refuses_a_loopback_master_too(on_machine_b):
    arguments_of("WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=b MASTER_PORT=7")
    with pytest.raises(ValueError, match="b is a loopback address"):
        rendezvous.choose_interface()


def test_a_port_that_is_taken_is_refused(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit):
        dist.launch(arguments_of(f"--master=127.0.0.1:{taken.getsockname()[1]}"))
    assert "in use" in capsys.readouterr().err


def test_short_forms_are_the_launchers_only_before_the_script():
    options = parsed(["--nproc", "2", "--device=1", "a.py", "--log", "--", "--rank", "-m"])
    assert (options.nproc_per_node, options.devices, options.module) == (2, "1", False)
    assert options.arguments == ["--log", "--", "--rank", "-m"]


@pytest.mark.parametrize(
    ("visible", "gpus", "positions"),
    [
        ("1,2,3", "1,2", "01"),
        ("1,2,3", "3, 1", "20"),
        ("1,2", "2,2", "11"),
        ("GPU-f,GPU-e", "GPU-e", "1"),
        ("4,5,-1,6", None, "01"),
        ("", None, ""),
        ("all", "3", "3"),
    ],
)
def test_gpus_are_named_by_their_labels(visible, gpus, positions):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    with mock.patch("torch.cuda.device_count", lambda: 4):
        assert environment.selected_gpus(gpus) == list(positions)


def test_what_the_ranks_are_told(tmp_path):
    names = "TRAINER_ID TRAINERS_NUM GLOBAL_RANK GLOBAL_SIZE NNODES CURRENT_ENDPOINT"
    names = [*(f"PADDLE_{x}" for x in names.split()), "FLAGS_selected_gpus", "CUDA_VISIBLE_DEVICES"]
    script = tmp_path / "tell.py"
    script.write_text(f"import os\nprint(*map(os.getenv, {names}))")
    arguments_of("PADDLE_NPROC_PER_NODE=2 CUDA_VISIBLE_DEVICES=1,2,3 PADDLE_DEVICES=3,1")
    command = [sys.executable, "-m", "oarlock.distributed.launch", "--nproc_per_node=3", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "PADDLE_NPROC_PER_NODE=2 overrides --nproc_per_node 3" in done.stderr
    assert sorted(done.stdout.splitlines()) == [
        "0 2 0 2 1 127.0.0.1:6070 2 1,2,3",
        "1 2 1 2 1 127.0.0.1:6071 0 1,2,3",
    ]


# Meetings


def meeting_of(*lines):
    """Each launcher's job or error. The one at `i` has `i + 1` ranks."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        common = f"--master=127.0.0.1:{free.getsockname()[1]} --nnodes={max(len(lines), 2)}"

    def meet(line, processes):
        options = parsed(arguments_of(f"{common} {line}"))
        return machines.meet(machines.described_by(options), processes, options)

    with ThreadPoolExecutor(len(lines)) as pool:
        futures = [pool.submit(meet, line, at + 1) for at, line in enumerate(lines)]
    return [each.exception() or each.result() for each in futures]


def test_machines_without_a_rank_take_the_free_ones():
    jobs = meeting_of("", "--rank=0", "")
    assert jobs[1].rank == 0 and {jobs[0].rank, jobs[2].rank} == {1, 2}
    assert len({(each.store_address, *each.endpoints(1)) for each in jobs}) == 1
    assert jobs[0].endpoints(1) == [f"127.0.0.1:{port}" for port in range(1, 7)]
    assert [each.machines[each.rank].processes for each in jobs] == [1, 2, 3]


def test_addresses_are_sorted_as_numbers():
    arrived = [machines.Machine(f"10.77.0.{each}", 1, 0) for each in (10, 9, 100)]
    assert machines.in_order(arrived, by_address=True) == [1, 0, 2]


def test_two_machines_with_one_rank_both_say_so():
    assert all("both have the rank 1" in str(each) for each in meeting_of("--rank=1", "--rank=1"))


def test_a_launcher_of_another_job_is_turned_away():
    errors = meeting_of("--job_id=a --elastic_timeout=3", "--job_id=b --elastic_timeout=3")
    turned_away, left_waiting = sorted(errors, key=lambda each: isinstance(each, ConnectionError))
    assert "the master's job has --job_id" in str(turned_away)
    assert "only launchers on this machine can reach" in str(left_waiting)

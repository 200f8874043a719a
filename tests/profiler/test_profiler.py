import inspect
import itertools
import json
import threading
import weakref
from collections import Counter
from pathlib import Path

import pytest

import oarlock as paddle
from oarlock import profiler
from oarlock.core import timing
from oarlock.core.errors import OarlockWarning
from oarlock.profiler import Profiler, RecordEvent, SortedKeys, SummaryView, TracerEventType

VERSION_1 = Path(__file__).with_name("trace_v1.json")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not timing.listeners


def quiet(**options):
    return Profiler(on_trace_ready=lambda done: None, **options)


def events(done, kind=TracerEventType.Operator):
    return [each for each in done.profiler_result.events if each.type is kind]


def names(done, kind=TracerEventType.Operator):
    return [each.name for each in events(done, kind)]


def rows(capsys):
    return [line.split() for line in capsys.readouterr().out.splitlines() if "%" in line]


def leaf(*shape):
    return paddle.randn(shape).requires_grad_()


def schedules(paddle):
    """For each scheduler, the state in each step, and the steps at which recordings end."""
    make = paddle.profiler.make_scheduler

    def follow(scheduler):
        ends, states = [], []
        with paddle.profiler.Profiler(
            scheduler=scheduler, on_trace_ready=lambda done: ends.append(done.step_num)
        ) as running:
            for _ in range(11):
                states.append(running.current_state.name)
                running.step()
        return [states, ends]

    cycles = [
        make(closed=1, ready=1, record=2, repeat=2, skip_first=1),
        make(closed=0, ready=0, record=3),
        make(closed=2, ready=2, record=1),
    ]
    return [follow(each) for each in (None, (0, 2), (1, 3), [4, 5], (9, 20), *cycles)]


def test_schedules_are_paddles(same_as_paddle):
    same_as_paddle(schedules)


def interface(paddle):
    import inspect

    p = paddle.profiler
    functions = [p.Profiler, p.RecordEvent, p.make_scheduler, p.export_chrome_tracing]
    functions += [p.load_profiler_result, p.RecordEvent.begin, p.RecordEvent.end]
    functions += [vars(p.Profiler)[x] for x in ("start", "step", "step_info", "export", "summary")]
    enums = p.ProfilerState, p.ProfilerTarget, p.SortedKeys, p.SummaryView, p.TracerEventType
    return [
        [f"{x.name} {x.kind} {getattr(x.default, 'name', x.default or None)}" for x in parameters]
        for parameters in (inspect.signature(each).parameters.values() for each in functions)
    ] + [{name: member.value for name, member in each.__members__.items()} for each in enums]


def test_signatures_are_paddles(same_as_paddle):
    same_as_paddle(interface)


def test_each_op_and_its_gradient_is_one_event_at_the_users_line():
    layer, x = paddle.nn.Linear(4, 3), leaf(2, 5, 4)
    with quiet(record_shapes=True) as done:
        line = inspect.currentframe().f_lineno + 1
        hidden = layer(x)
        paddle.tanh(hidden).sum().backward()
    assert names(done) == ["linear", "tanh", "sum", "sum_grad", "tanh_grad", "linear_grad"]
    found = events(done)
    assert all(a.start_ns < a.end_ns <= b.start_ns for a, b in itertools.pairwise(found))
    for each in (found[0], found[-1]):
        assert each.location == f"{__file__}:{line}"
        assert each.operands == "float32[2, 5, 4], float32[4, 3], float32[3]"


def test_a_gradient_is_timed_in_each_pass_that_needs_it_and_in_no_other():
    x, y = leaf(3), leaf(3)
    earlier = x.cos()
    with quiet() as done:
        earlier[:2].scale_(2.0)
        total = (earlier * y.sin()).sum()
        paddle.grad(total, y, retain_graph=True)
        total.backward(retain_graph=True)
    total.backward()
    counts = Counter(names(done))
    assert (counts["sin_grad"], counts["multiply_grad"], counts["cos_grad"]) == (2, 2, 0)
    assert not any(each.operands for each in events(done))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_profiling_changes_no_number_and_keeps_no_tensor(dtype):
    def trained():
        paddle.seed(0)
        model = paddle.nn.Sequential(paddle.nn.Linear(4, 8), paddle.nn.LayerNorm(8))
        optimizer = paddle.optimizer.AdamW(parameters=model.parameters())
        with paddle.amp.auto_cast(dtype != "float32"):
            logits = model(paddle.randn([3, 4]))
            paddle.nn.functional.cross_entropy(logits, paddle.arange(3)).backward()
        optimizer.step()
        return model[0].weight, weakref.ref(logits._data)

    with quiet() as done:
        weight, logits = trained()
    assert weight.equal_all(trained()[0]) and logits() is None
    assert {"layer_norm_grad", "optimizer_step_"} <= set(names(done))


def test_nothing_reads_the_clock_without_a_recording(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter_ns", lambda: pytest.fail("the clock was read"))
    for options in ({"timer_only": True}, {"scheduler": (5, 6)}):
        with Profiler(**options) as running, RecordEvent("unheard"):
            leaf(2).exp().sum().backward()
        assert running.profiler_result is None and not list(Path().iterdir())


def test_a_recording_holds_only_its_own_steps():
    seen = []
    scheduler = profiler.make_scheduler(closed=1, ready=0, record=2)
    keep = lambda done: seen.append(names(done, TracerEventType.PythonUserDefined))  # noqa: E731
    with Profiler(scheduler=scheduler, on_trace_ready=keep) as running:
        for step in range(6):
            with RecordEvent(str(step)):
                pass
            with RecordEvent(f"after {step}"):
                running.step()
    assert seen == [["1", "after 1", "2"], ["4", "after 4", "5"]]
    assert names(running, TracerEventType.ProfileStep) == ["ProfileStep#4", "ProfileStep#5"]


def test_events_nest_by_thread_and_survive_the_file():
    @RecordEvent("countdown")
    def countdown(n):
        return countdown(n - 1) if n else paddle.ones([1]).exp()

    with Profiler(record_shapes=True) as done:
        thread = threading.Thread(target=countdown, args=[1])
        thread.start()
        thread.join()
    (path,) = Path("profiler_log").glob("host_*.paddle_trace.json")
    trees = profiler.load_profiler_result(path).get_data()
    assert trees == done.profiler_result.get_data() and len(trees) == 2
    (outer,) = trees[thread.native_id].children_node
    (inner,) = outer.children_node
    assert (outer.name, inner.name, inner.children_node[-1].name) == (*["countdown"] * 2, "exp")


def test_a_record_event_does_not_disturb_a_capture():
    @paddle.jit.to_static(full_graph=True)
    def doubled(x):
        with RecordEvent("inside"):
            return 2 * x

    with quiet() as done, RecordEvent("around"):
        assert [doubled(paddle.to_tensor(each)).item() for each in (1.0, 2.0)] == [2, 4]
    assert names(done, TracerEventType.PythonUserDefined) == ["around"]


@pytest.fixture
def known_times(monkeypatch):
    """A step of 100 ms, in which `many` takes 3 x 10 ms on two lines and `long` takes 25."""
    ticks = iter([0, 100_000_000])
    monkeypatch.setattr("oarlock.profiler.profiler.perf_counter_ns", lambda: next(ticks))
    spans = [("many", 0, 10, "a.py:1"), ("many", 10, 20, "a.py:2"), ("many", 20, 30, "a.py:2")]
    with quiet() as done:
        for name, start, end, line in [*spans, ("long", 50, 75, ""), ("inner", 51, 52, "")]:
            timing.report(timing.Span(name, start * 10**6, end * 10**6, line))
    return done


def test_the_tables_add_up(known_times, capsys):
    known_times.summary()
    assert [" ".join(each) for each in rows(capsys)] == [
        "ProfileStep 1 100.000 100.000 100.000 100.000 100.0%",
        "Operator 4 55.000 13.750 25.000 10.000 55.0%",
        "many 3 30.000 10.000 10.000 10.000 30.0%",
        "a.py:2 2 20.000 10.000 10.000 10.000 20.0%",
        "a.py:1 1 10.000 10.000 10.000 10.000 10.0%",
        "long 1 25.000 25.000 25.000 25.000 25.0%",
        "inner 1 1.000 1.000 1.000 1.000 1.0%",
    ]


@pytest.mark.parametrize(
    "key, first",
    [("CPUTotal", "many"), ("CPUAvg", "long"), ("CPUMax", "long"), ("CPUMin", "inner")],
)
def test_the_tables_options(known_times, capsys, key, first):
    known_times.summary(SortedKeys[key], False, time_unit="s", views=SummaryView.OperatorView)
    totals = {row[0]: row[2] for row in rows(capsys)}
    assert totals == {"many": "0.030", "long": "0.025", "inner": "0.001"}
    assert next(iter(totals)) == first
    known_times.summary(thread_sep=True)
    assert f"Operators, thread {threading.get_native_id()}" in capsys.readouterr().out


def test_step_info_covers_the_steps_since_it_was_last_called(monkeypatch):
    ticks = itertools.count(step=250_000_000)
    monkeypatch.setattr("oarlock.profiler.profiler.perf_counter_ns", lambda: next(ticks))
    with Profiler(timer_only=True) as running:
        running.step(4)
        running.step(6)
        assert running.step_info("images") == " batch_cost: 0.25000 s ips: 20.000 images/s"
        assert running.step_info() == ""
        running.step()
        assert running.step_info() == " batch_cost: 0.25000 s ips: 4.000 steps/s"


def test_a_users_text_stays_text(capsys):
    name = '"}],</script>[/bold]:smile:\\\x1b[2J\n\ud800é'
    with Profiler(on_trace_ready=profiler.export_chrome_tracing("a/b", "$(x) %d")) as done:
        with RecordEvent(name):
            pass
        done.step()
    (path,) = Path("a/b").glob("$(x) %d_time_*")
    entry = json.loads(path.read_bytes())["traceEvents"][0]
    assert (entry["name"], entry["ph"]) == (name, "X")
    done.summary(views=[SummaryView.UDFView])
    assert rows(capsys)[0][0] == '"}],</script>[/bold]:smile:\\\\x1b[2J\\n\\ud800é'


def test_a_trace_of_version_1_loads_and_saves():
    trace = profiler.load_profiler_result(VERSION_1)
    (relu,) = trace.get_data()[8].children_node[0].children_node
    assert (relu.start_ns, relu.end_ns, relu.location) == (1_002_500, 1_005_750, "train.py:4")
    trace.save("again.json")
    assert json.loads(Path("again.json").read_text()) == json.loads(VERSION_1.read_text())


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('version": 1', 'version": 3', "of version 3"),
        ("otherData", "other", "not a trace"),
        ("3.25", "1e999", "not a trace"),
        ("]", "", "not a trace"),
    ],
)
def test_another_file_is_refused(old, new, cause):
    Path("other.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ValueError, match=f"'other.json' is .*{cause}"):
        profiler.load_profiler_result("other.json")


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda: Profiler(scheduler=(3, 3)), ValueError, "end must be at least 4"),
        (lambda: Profiler(scheduler=3), TypeError, "scheduler must be"),
        (lambda: Profiler(scheduler=lambda step: 2).start(), TypeError, "got 2 for step 0"),
        (lambda: Profiler(targets=["cpu"]), TypeError, "ProfilerTargets"),
        (lambda: Profiler(targets=[profiler.ProfilerTarget.XPU]), Exception, "XPU"),
        (lambda: Profiler(on_trace_ready="log"), TypeError, "on_trace_ready"),
        (lambda: Profiler().summary(), OarlockWarning, "no recording has ended"),
        (lambda: Profiler().summary("GPUTotal"), ValueError, "sorted_by"),
        (lambda: Profiler().summary(time_unit="h"), ValueError, "time_unit"),
        (lambda: Profiler().summary(views=SummaryView.MemoryView), OarlockWarning, "MemoryView"),
        (lambda: Profiler().export("trace.pb", "pb"), ValueError, "format must be 'json'"),
        (lambda: profiler.make_scheduler(closed=0, ready=0, record=0), ValueError, "record"),
        (lambda: profiler.export_chrome_tracing("log", "../up"), ValueError, "cannot be a path"),
        (lambda: RecordEvent(3), TypeError, "name must be a str"),
    ],
)
def test_bad_input_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_an_error_in_the_block_or_the_handler_still_ends_the_recording():
    with pytest.raises(ValueError, match="matmul"), quiet() as done:
        paddle.ones([2]).exp() @ paddle.ones([3])
    assert "exp" in names(done) and not timing.listeners
    failing = Profiler(scheduler=(0, 1), on_trace_ready=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError), failing:
        failing.step()


def test_what_cannot_be_recorded_only_warns():
    with pytest.warns(OarlockWarning, match="profile_memory"):
        profiler = Profiler(profile_memory=True, on_trace_ready=lambda profiler: None)
    with pytest.warns(OarlockWarning, match="call start"):
        profiler.step()
    with profiler:
        profiler.start()
        profiler.step()
    assert profiler.step_num == 1

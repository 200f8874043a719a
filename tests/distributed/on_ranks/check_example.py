import oarlock as paddle
import oarlock.distributed as dist
from examples import train_gpt
from support.replicas import flattened


def test_the_gpt_example_equals_one_process(rank, folder, monkeypatch, capsys):
    """The batch does not divide evenly."""
    for name, value in {"BATCH": 5, "CONTEXT": 8, "WIDTH": 16, "DEPTH": 1}.items():
        monkeypatch.setattr(train_gpt, name, value)
    folder.mkdir(exist_ok=True)
    (text := folder / f"text{rank}").write_text("Row, row, row your boat down the stream. " * 4)
    train_gpt.main([str(text), "--steps=3", "--dtype=float32", "--checkpoint", str(folder / "gpt")])
    assert ("validation loss" in capsys.readouterr().out) == (rank == 0)
    dist.barrier()

    paddle.seed(0)
    trainer, (training_text, _) = train_gpt.Trainer("float32", "O2", 3), train_gpt.read_text(text)
    start = flattened(trainer.model.parameters())
    for step in range(3):
        with trainer.model.no_sync():
            trainer.losses(train_gpt.batch_of(training_text, 0, step)).mean().backward()
        trainer.optimizer.step()
        trainer.optimizer.clear_grad()
        trainer.schedule.step()
    ours = flattened(paddle.load(folder / "gpt")["model"].values())
    expected = flattened(trainer.model.parameters())
    assert (ours - expected).norm() < 1e-2 * (expected - start).norm()

#!/usr/bin/env bash
# Installs the last commit as a wheel and from git, each in a new environment outside the checkout,
# and trains, exports and serves there with no compiler on the path.
set -euo pipefail
unset PYTHONPATH  # It would hide what is installed.
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" clone
"${PYTHON:-python3}" -m pip wheel --quiet --no-deps --wheel-dir wheels ./clone
cp clone/examples/train_gpt.py clone/constraints.txt .
rm -rf clone
mkdir bin
ln -s "$(command -v git)" "$(command -v sh)" bin

cat >script.py <<'SCRIPT'
import shutil

import paddle

assert not any(map(shutil.which, ("cc", "gcc", "clang")))
assert "site-packages/oarlock" in paddle.__file__
model = paddle.jit.to_static(paddle.nn.Linear(256, 256), full_graph=True)
optimizer = paddle.optimizer.AdamW(1e-2, parameters=model.parameters())
x, losses = paddle.randn([128, 256]), []
for _ in range(20):
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(float(loss))
assert losses[-1] < losses[0] / 4
report = paddle.amp.diagnose(layer := paddle.nn.Linear(256, 4), lambda: layer(x).square().mean())
report.save_html("report.html")

paddle.jit.save(model, "served", [paddle.static.InputSpec([None, 256])])
predictor = paddle.inference.create_predictor(
    paddle.inference.Config("served.json", "served.pdiparams")
)
for _ in range(4):  # A size that keeps coming is compiled.
    assert paddle.allclose(predictor.run([x])[0], model(x), atol=1e-4)
SCRIPT

for source in "$work"/wheels/*.whl "git+file://$root"; do
    echo "== $source"
    "${PYTHON:-python3}" -m venv --clear environment
    (
        export PATH="$work/environment/bin:$work/bin" OARLOCK_CACHE_DIR="$work/environment/cache"
        pip install --quiet --constraint constraints.txt "$source"
        python train_gpt.py --steps 20
        oarlock run script.py
        oarlock info
    )
done

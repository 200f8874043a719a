PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# Checked first: an environment keeps the Python that made it, even if another makes it again.
CHECK_PYTHON := $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"Oarlock needs Python 3.11 or later, and this is %d.%d. Name another, as in: " \
	"make train PYTHON=python3.12" % sys.version_info[:2])'

.PHONY: train finetune diagnose read-text test lint stubs docs bench compat fuzz test-gpu bench-gpu

train: .venv/.runtime
	$(BIN)/python examples/train_gpt.py $(ARGS)

finetune: .venv/.examples
	$(BIN)/python examples/finetune_gpt2.py $(ARGS)

diagnose: .venv/.examples
	$(BIN)/python examples/diagnose_t5.py $(ARGS)

read-text: .venv/.onnx
	$(BIN)/python examples/read_text.py $(ARGS)

# Many tests start a process, which would compile the source again if bytecode is not being written.
test: lint .venv-paddle/.ready
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/write_stubs.py --check
	$(BIN)/python tools/write_api.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_private.py

stubs: .venv/.tools
	$(BIN)/python tools/write_stubs.py
	$(BIN)/python tools/write_api.py

docs: .venv/.docs
	$(BIN)/python -m tools.build_site

# With TOOLKITS, such as "--ocr ../PaddleOCR --formers", their life cycles run instead.
ifdef TOOLKITS
compat: .venv-toolkits/.ready
	.venv-toolkits/bin/python -m compat.toolkits.run $(TOOLKITS) $(ARGS)
else
compat: .venv-compat/.ready
	.venv-compat/bin/python -m compat.run $(ARGS)
endif

bench: .venv/.bench .venv-paddle/.ready
	$(BIN)/python -m benchmarks.run $(ARGS)

fuzz: .venv/.tools
	$(BIN)/python $(INSTALL) atheris
	$(BIN)/python -m tools.fuzz $(ARGS)

# These two install nothing: they use the PyTorch and Triton that $(PYTHON) already has. Each
# stops within 8 minutes, and writes its results to a file of its name in build/.
DEVICE ?= gpu
IN_PLACE := PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

test-gpu:
	$(IN_PLACE) -m tools.test_gpu --device $(DEVICE) $(ARGS)

bench-gpu:
	$(IN_PLACE) -m benchmarks.gpu --device $(DEVICE) $(ARGS)

.venv/.runtime: pyproject.toml constraints.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/.examples: .venv/.runtime
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[examples]'
	touch $@

.venv/.onnx: .venv/.runtime
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[onnx]'
	touch $@

.venv/.bench: .venv/.runtime
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[bench]'
	touch $@

.venv/.docs: .venv/.runtime
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[docs]'
	touch $@

.venv/.tools: .venv/.runtime
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[test]'
	touch $@

# Real Paddle is only a reference, so it gets an environment of its own.
.venv-paddle/.ready:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-paddle
	.venv-paddle/bin/python $(INSTALL) paddlepaddle==3.3.1 setuptools
	touch $@

# Outside code pins old releases, so it gets one too, with both frameworks.
.venv-compat/.ready: compat/requirements.txt constraints.txt pyproject.toml
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-compat
	.venv-compat/bin/python $(INSTALL) --constraint constraints.txt -r $< --editable '.[onnx]'
	.venv-compat/bin/python $(INSTALL) --no-deps paddleclas==2.6.0
	touch $@

.venv-toolkits/.ready: compat/toolkits/requirements.txt constraints.txt pyproject.toml
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-toolkits
	.venv-toolkits/bin/python $(INSTALL) --constraint constraints.txt -r $< --editable .
	touch $@

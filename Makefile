PYTHON ?= python$(shell cat .python-version)
BULLET_FLAGS ?= -O1 -g0
BIN := .venv/bin
PACKAGES := protocol policies clients simulators bridge connectors evaluation training cli

.PHONY: race test lint links pyflyt

race: .venv/.installed
	$(BIN)/holeshot race $(ARGS)

test: .venv/.installed-test links
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

lint: .venv/.installed-test links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/links $(BIN)/lint-imports

# mypy, pyright and editors do not follow the package-dir mapping in pyproject.toml.
links:
	@mkdir -p build/links/holeshot
	@for package in $(PACKAGES); do ln -sfn ../../../$$package build/links/holeshot/$$package; done

pyflyt: .venv/.installed-test .venv/.installed-pyflyt
	$(BIN)/pytest -m pyflyt tests/cli

# PyFlyt pins numpy 1, which has no build for this Python. It runs on numpy 2.
.venv/.installed-pyflyt: build/pybullet/.built | .venv/.installed
	$(BIN)/pip install --quiet --no-warn-conflicts build/pybullet/*.whl gymnasium pettingzoo
	$(BIN)/pip install --quiet --no-deps PyFlyt==0.29.0
	touch $@

# pybullet has no wheel either, and gives images as arrays only if it is built beside numpy.
build/pybullet/.built:
	@echo "Compiling pybullet, for some minutes ..."
	$(PYTHON) -m venv build/pybullet
	build/pybullet/bin/pip install --quiet numpy setuptools
	CFLAGS='$(BULLET_FLAGS)' CXXFLAGS='$(BULLET_FLAGS)' build/pybullet/bin/pip wheel --quiet \
		--no-build-isolation --wheel-dir build/pybullet pybullet
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing holeshot into .venv ..."
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-test: pyproject.toml tests/requirements-no-deps.txt | $(BIN)/pip
	@echo "Installing holeshot and its test tools into .venv ..."
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps --requirement tests/requirements-no-deps.txt
	touch $@ .venv/.installed

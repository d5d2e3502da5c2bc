# To add your simulator, build this as apex-mesh and start from it. See examples/Dockerfile.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim

# The build of torch: cpu, or a CUDA version such as cu130.
ARG TORCH=cpu
# Extras from pyproject.toml besides visdom, separated by commas, such as box2d,atari.
ARG EXTRAS=""

# The packages belong to the user, so an image that starts from this one needs no root for pip.
RUN useradd --create-home --uid 1000 apex \
    && install --directory --owner apex /opt/venv /src /work /work/runs
USER 1000
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
# Where Google Kubernetes Engine mounts NVIDIA's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /src

# Three layers, from the one that changes least to the one that changes most.
COPY --chown=apex constraints.txt .
RUN pip install --constraint constraints.txt setuptools \
    && pip install --constraint constraints.txt torch \
        --index-url "https://download.pytorch.org/whl/${TORCH}"

COPY --chown=apex pyproject.toml scripts/requirements.py ./
RUN python requirements.py pyproject.toml "visdom,${EXTRAS}" > requirements.txt \
    && pip install --constraint constraints.txt --no-build-isolation --requirement requirements.txt

COPY --chown=apex . .
RUN pip install --no-deps --no-build-isolation .

WORKDIR /work
# Compiles the replay's kernels now, so that a learner starts sooner.
RUN python -c "import apex_mesh.replay.prioritized"
CMD ["apex-learner"]

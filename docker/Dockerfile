# Build from the repository's root: docker build -f docker/Dockerfile -t inpaintlab .
# torch's Linux wheels bring CUDA's libraries; the NVIDIA container toolkit brings the driver.
FROM python:3.14-slim-bookworm

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# torch.compile needs a compiler. Debian drops old versions, so a pinned one would stop building.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /opt/inpaintlab/
COPY conf /opt/inpaintlab/conf
COPY src /opt/inpaintlab/src
COPY experiments /opt/inpaintlab/experiments
# Another build of torch, as in docs/install.md.
ARG TORCH_INDEX
# hadolint ignore=DL3013,SC2046
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --no-cache-dir --index-url "$TORCH_INDEX" $(grep -E '^torch(vision)?<' /opt/inpaintlab/constraints.txt); \
    fi \
    && pip install --no-cache-dir --constraint /opt/inpaintlab/constraints.txt /opt/inpaintlab \
    && useradd --create-home --uid 1000 trainer \
    && chmod 1777 /home/trainer

# `docker run --user` may name an id that the image does not know, and that would have no home for its caches.
ENV HOME=/home/trainer USER=trainer
USER 1000
WORKDIR /home/trainer
ENTRYPOINT ["inpaintlab"]
CMD ["--help"]

# One image for the scheduler, the workers and JupyterLab, so that all three have the same versions.
FROM python:3.12-slim

COPY . /tmp/source
RUN pip install --no-cache-dir "/tmp/source[jupyter]" && rm -r /tmp/source

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 joinshuffle && install -d -o joinshuffle -g joinshuffle /data /spill /notebooks
COPY --chown=joinshuffle:joinshuffle notebooks /notebooks

USER joinshuffle
WORKDIR /data
CMD ["joinshuffle", "demo"]

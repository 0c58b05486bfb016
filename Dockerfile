ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

# Dependencies first, so that a change to the source does not install them again.
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && python -m pip install --no-cache-dir -c constraints.txt -r requirements.txt
COPY . .
RUN python -m pip install --no-cache-dir --no-deps . \
    && useradd --uid 1000 --create-home bqfl \
    && install -d -o bqfl -g bqfl /cluster /cluster/node /cluster/observer /cache \
    && for i in $(seq 0 99); do install -d -o bqfl -g bqfl /cluster/worker-$i /cluster/miner-$i; done

USER 1000
WORKDIR /home/bqfl
ENTRYPOINT ["bqfl"]
CMD ["--help"]

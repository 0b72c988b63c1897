# docker build -f deploy/Dockerfile -t holeshot .
# docker run --init --network host -v holeshot:/home/holeshot holeshot
FROM python:3.14-slim
COPY . /src
RUN pip install --no-cache-dir /src && rm -r /src && useradd --create-home holeshot
USER holeshot
WORKDIR /home/holeshot
EXPOSE 7460 7460/udp 7461
ENTRYPOINT ["holeshot", "serve", "--host", "0.0.0.0", "--quiet"]

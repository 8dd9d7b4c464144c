FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package ostraca

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 8086 ostraca \
    && install --directory --owner ostraca /data
COPY --from=build /source/target/release/ostraca /usr/local/bin/
USER 8086
VOLUME /data
# These are not loopback, so the node asks for TLS and a token, or for --insecure.
ENV OSTRACA_STORE=/data OSTRACA_LISTEN=0.0.0.0:8086 OSTRACA_HTTP=0.0.0.0:8087
EXPOSE 8086 8087
ENTRYPOINT ["ostraca"]
CMD ["serve"]

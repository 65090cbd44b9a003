# docker build --tag ebbline .
FROM rust:1.93-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin ebbline && packaging/image-root target/release/ebbline /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV EBBLINE_BIND=0.0.0.0 EBBLINE_DATA_DIR=/data PATH=/usr/bin
VOLUME /data
EXPOSE 6650 8080
HEALTHCHECK --interval=10s CMD ["ebbline", "admin", "brokers", "healthcheck"]
ENTRYPOINT ["ebbline"]
CMD ["serve"]

# From the project's root: docker build -f deploy/Dockerfile -t crawlgate .

FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed && mkdir /empty

# Has glibc and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /installed/bin/crawlgate /usr/local/bin/crawlgate
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /empty /var/lib/crawlgate
COPY --from=build --chown=65532:65532 /empty /trust

USER 65532:65532
ENV CRAWLGATE_CONFIG=/etc/crawlgate/crawlgate.toml CRAWLGATE_STATE_DIR=/var/lib/crawlgate
VOLUME /var/lib/crawlgate
EXPOSE 9309
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/crawlgate", "health"]
ENTRYPOINT ["/usr/local/bin/crawlgate"]
CMD ["serve"]

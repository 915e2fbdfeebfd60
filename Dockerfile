FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/weir ./cmd/weir \
    && mkdir /out/state

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/weir /usr/bin/weir
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/state /var/lib/weir
USER 65532:65532
WORKDIR /var/lib/weir
VOLUME /var/lib/weir
EXPOSE 7470
ENTRYPOINT ["/usr/bin/weir"]
# The relay refuses this address unless WEIR_TOKEN is set.
CMD ["run", "--listen", "0.0.0.0:7470"]

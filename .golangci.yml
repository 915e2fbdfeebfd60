version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        - crypto/rand.Read # Documented never to fail.
    # Imports point down the layers of docs/architecture.md, never up. A "$" ends an exact name.
    depguard:
      rules:
        vocabulary:
          list-mode: strict
          files: ["${config-path}/*.go", "!$test"]
          allow: [$gostd]
        queue-and-limit:
          list-mode: strict
          files: ["${config-path}/queue/**", "${config-path}/limit/**", "!$test"]
          allow: [$gostd, github.com/weirflow/weir$, github.com/weirflow/weir/internal/await$]
        flow:
          list-mode: strict
          files: ["${config-path}/flow/**", "!$test"]
          allow:
            - $gostd
            - github.com/weirflow/weir$
            - github.com/weirflow/weir/flow
            - github.com/weirflow/weir/internal/await$
            - github.com/weirflow/weir/limit$
            - github.com/weirflow/weir/queue$
        link-and-change:
          list-mode: strict
          files: ["${config-path}/link/**", "${config-path}/change/**", "!$test"]
          allow:
            - $gostd
            - github.com/go-json-experiment/json
            - golang.org/x/sys
            - github.com/weirflow/weir$
            - github.com/weirflow/weir/internal/await$
            - github.com/weirflow/weir/internal/recent$
            - github.com/weirflow/weir/limit$
            - github.com/weirflow/weir/queue$
        engines:
          list-mode: lax
          files: ["${config-path}/{journal,deliver,inbox,cache}/**", "!$test"]
          allow:
            - github.com/weirflow/weir/internal/await$
            - github.com/weirflow/weir/internal/disk$
            - github.com/weirflow/weir/internal/offsets$
            - github.com/weirflow/weir/internal/record$
          deny:
            - {pkg: github.com/weirflow/weir/connect, desc: engines do not import edges}
            - {pkg: github.com/weirflow/weir/wire, desc: engines do not import edges}
            - {pkg: github.com/weirflow/weir/metrics, desc: "core packages report through Stats"}
            - {pkg: github.com/weirflow/weir/internal, desc: the library does not import the relay}
            - {pkg: log, desc: "core packages report through Stats, and do not log"}
        journal:
          list-mode: lax
          files: ["${config-path}/journal/**", "!$test"]
          deny:
            - {pkg: github.com/weirflow/weir/deliver, desc: deliver is above journal}
        edges:
          list-mode: lax
          files: ["${config-path}/{connect,wire,httplimit,grpclimit,slogbuffer,metrics}/**", "!$test"]
          allow:
            - github.com/weirflow/weir/internal/await$
            - github.com/weirflow/weir/internal/disk$
            - github.com/weirflow/weir/internal/jsonpath$
            - github.com/weirflow/weir/internal/recall$
            - github.com/weirflow/weir/internal/recent$
            - github.com/weirflow/weir/internal/record$
            - github.com/weirflow/weir/internal/retryafter$
          deny:
            - {pkg: github.com/weirflow/weir/internal, desc: the library does not import the relay}
        examples:
          list-mode: lax
          files: ["${config-path}/examples/**", "!$test"]
          deny:
            - {pkg: github.com/weirflow/weir/internal, desc: examples use what users can}
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go # Tests use internal/testenv's few helpers by their bare names.
        text: dot-imports

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/weirflow/weir]

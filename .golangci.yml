version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point down the layers of docs/architecture.md.
    depguard:
      rules:
        # The rules know the seam, and no back end.
        rules:
          list-mode: strict
          files:
            - "${base-path}/*.go"
            - "!${base-path}/open.go"
            - "!$test"
          allow:
            - $gostd
            - github.com/idemstore/idemstore/internal/backend
            - github.com/idemstore/idemstore/internal/bridge
            - github.com/idemstore/idemstore/internal/doubt
            - github.com/idemstore/idemstore/internal/drain
            - github.com/idemstore/idemstore/internal/group
            - github.com/idemstore/idemstore/internal/rounds
            - github.com/idemstore/idemstore/internal/storeerr
            - github.com/idemstore/idemstore/internal/supervise
            - github.com/idemstore/idemstore/internal/userdata
            - github.com/idemstore/idemstore/internal/values
            - github.com/idemstore/idemstore/internal/waitline
        # Nor do they know a file or SQL.
        rules-without-io:
          list-mode: lax
          files:
            - "${base-path}/*.go"
            - "!$test"
          deny:
            - pkg: os
              desc: that belongs below the seam
            - pkg: io/fs
              desc: that belongs below the seam
            - pkg: database/sql
              desc: that belongs below the seam
        # One file names the embedded back end.
        open:
          list-mode: strict
          files:
            - "${base-path}/open.go"
            - "!$test"
          allow:
            - $gostd
            - github.com/idemstore/idemstore/internal/backend
            - github.com/idemstore/idemstore/internal/embedded
        # The seam knows neither side.
        seam:
          list-mode: strict
          files:
            - "**/internal/backend/*.go"
            - "!$test"
          allow:
            - $gostd
        # The embedded back end decides nothing about claims.
        embedded:
          list-mode: lax
          files:
            - "**/internal/embedded/*.go"
            - "!$test"
          deny:
            - pkg: github.com/idemstore/idemstore$
              desc: a back end lies between the seam and the bytes
            - pkg: github.com/idemstore/idemstore/internal/bridge
              desc: a back end lies between the seam and the bytes
            - pkg: go.etcd.io/bbolt
              desc: a back end lies between the seam and the bytes
        # Storage holds bytes.
        bytes:
          list-mode: lax
          files:
            - "**/internal/storage/*.go"
            - "**/internal/wal/*.go"
            - "**/internal/layout/*.go"
            - "**/internal/boltfile/*.go"
            - "**/internal/share/*.go"
            - "**/internal/repair/*.go"
            - "**/internal/files/*.go"
            - "**/internal/clock/*.go"
            - "!$test"
          deny:
            - pkg: github.com/idemstore/idemstore$
              desc: storage knows nothing of claims
            - pkg: github.com/idemstore/idemstore/internal/backend
              desc: storage knows nothing of claims
            - pkg: github.com/idemstore/idemstore/internal/embedded
              desc: storage knows nothing of claims
        # Sharing is a layer around storage.
        below-turns:
          list-mode: lax
          files:
            - "**/internal/storage/*.go"
            - "**/internal/wal/*.go"
            - "**/internal/layout/*.go"
            - "**/internal/boltfile/*.go"
            - "**/internal/files/*.go"
            - "!$test"
          deny:
            - pkg: github.com/idemstore/idemstore/internal/share
              desc: storage knows nothing of turns
        # The rules' helpers know no back end either.
        rule-helpers:
          list-mode: lax
          files:
            - "**/internal/userdata/*.go"
            - "**/internal/rounds/*.go"
            - "**/internal/values/*.go"
            - "**/internal/waitline/*.go"
            - "**/internal/drain/*.go"
            - "!$test"
          deny:
            - pkg: os
              desc: that belongs below the seam
            - pkg: github.com/idemstore/idemstore/internal/embedded
              desc: that belongs below the seam
            - pkg: github.com/idemstore/idemstore/internal/storage
              desc: that belongs below the seam
        # Everything above the rules goes through them.
        callers:
          list-mode: lax
          files:
            - "${base-path}/cmd/**"
            - "${base-path}/contrib/**"
            - "${base-path}/examples/**"
            - "${base-path}/idemhttp/**"
            - "${base-path}/idemkey/**"
            - "${base-path}/idempg/**"
            - "!$test"
          deny:
            - pkg: github.com/idemstore/idemstore/internal/embedded
              desc: use the public API, or internal/bridge
            - pkg: github.com/idemstore/idemstore/internal/storage
              desc: use the public API, or internal/bridge
            - pkg: github.com/idemstore/idemstore/internal/wal
              desc: use the public API, or internal/bridge
            - pkg: github.com/idemstore/idemstore/internal/layout
              desc: use the public API, or internal/bridge
            - pkg: github.com/idemstore/idemstore/internal/boltfile
              desc: use the public API, or internal/bridge
            - pkg: github.com/idemstore/idemstore/internal/repair
              desc: use the public API, or internal/bridge
            - pkg: go.etcd.io/bbolt
              desc: use the public API, or internal/bridge
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-strings
        - name: error-naming
        - name: indent-error-flow
        - name: receiver-naming
        - name: unreachable-code
        - name: var-naming
  exclusions:
    rules:
      # A deferred Close or Abandon is a safety net behind a call whose error is checked.
      - linters: [errcheck]
        source: '^\s*defer .*\.(Close|Abandon|Rollback)\(\)'
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

#!/bin/sh
# Rewrites store.db.gz and requests.json by running main.go against the first release's code.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
git -C "$here/../../.." archive 20074c4 | tar -x -C "$tree"
mkdir "$tree/generate"
cp "$here/main.go" "$tree/generate/"
go -C "$tree" run ./generate "$tree/store.db" >"$here/requests.json"
gzip -9n <"$tree/store.db" >"$here/store.db.gz"

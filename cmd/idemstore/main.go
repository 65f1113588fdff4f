// Command idemstore runs a command once, however often it is started, and looks after the store
// that remembers it.
//
//	idemstore run --key report --per day -- ./send-report.sh
//	idemstore each -j 8 urls.txt -- curl -fsSO {}
//	idemstore list --state interrupted
//
// See idemstore --help, and docs/cli.md in this module.
package main

import (
	"os"
	_ "time/tzdata" // for --per, where the system has no time zones

	"github.com/idemstore/idemstore/cmd/idemstore/internal/cli"
)

func main() { os.Exit(cli.Main()) }

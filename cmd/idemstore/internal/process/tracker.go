package process

import (
	"fmt"
	"strings"
)

// A Tracker knows which keys still have processes. The store can't: a claim dies with the process
// that took it, while the command and its children may go on. It tracks nothing except on Linux.
type Tracker struct {
	Store string // the store's file, with symbolic links resolved
}

// An AliveError reports that processes of an earlier run are still alive.
type AliveError struct {
	PIDs []int // those that can be seen from here, which may be none
}

func (e *AliveError) Error() string {
	if len(e.PIDs) == 0 {
		return "processes of an earlier run are still alive"
	}
	return "processes of an earlier run are still alive (PID " + strings.Trim(fmt.Sprint(e.PIDs), "[]") + ")"
}

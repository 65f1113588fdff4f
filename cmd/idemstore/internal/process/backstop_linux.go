package process

import (
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
)

// backstopName is the name under which this program is a backstop.
const backstopName = "idemstore-backstop"

// A backstop is a helper that covers the one gap of a tripwire: a command is already running when
// we learn its PID, and on a busy machine it can get far before the tripwire is aimed. So the
// backstop is told the tag of the command that is being started, and then zero. If its input ends
// between the two, we have been killed, and it sends the SIGTERM.
type backstop struct {
	*child
	tags io.WriteCloser
}

// theBackstop is started with the first guarded command. The lock of children guards it.
var theBackstop *backstop

// tellBackstop names the command that is being started, or none with zero. Without a backstop, the
// command's mark still holds up its key.
func tellBackstop(tag uint64) {
	if theBackstop == nil {
		cmd := helperCommand(backstopName, strconv.Itoa(os.Getpid()))
		tags, err := cmd.StdinPipe()
		if err != nil {
			return
		}
		if err := cmd.Start(); err != nil {
			return
		}
		theBackstop = &backstop{watchChild(cmd, nil), tags}
	}
	_ = binary.Write(theBackstop.tags, binary.BigEndian, tag)
}

// StopHelpers ends the helpers that must not outlive the program. Call it when no command is running.
func StopHelpers() {
	children.Lock()
	b := theBackstop
	theBackstop = nil
	children.Unlock()
	if b != nil {
		_ = b.cmd.Process.Kill()
		<-b.ended
	}
}

// runBackstop is all that a backstop does for the process with the PID starter.
func runBackstop(tags io.Reader, starter string) {
	var starting, next uint64
	for binary.Read(tags, binary.BigEndian, &next) == nil {
		starting = next
	}
	if starting == 0 {
		return
	}
	// The starter wore the mark, and may not be quite gone.
	marked := slices.DeleteFunc((&mark{tag: starting}).processes(), func(pid int) bool { return strconv.Itoa(pid) == starter })
	for _, pid := range marked {
		fields := stat(pid)
		if fields == nil {
			continue
		}
		parent, _ := strconv.Atoi(fields[statParent])
		if !slices.Contains(marked, parent) { // the command, and not a descendant
			_ = syscall.Kill(pid, syscall.SIGTERM)
			return
		}
	}
}

// helperCommand returns this program as the helper of that name, out of reach of our group's signals.
func helperCommand(name string, args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{name}, args...),
		Dir:         "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// RunHelper does the work of a helper, if this package started this process as one, and reports
// whether it did. A program that runs commands must call it first, and exit if so.
func RunHelper(stdin io.Reader) bool {
	switch {
	case len(os.Args) == 2 && os.Args[0] == backstopName:
		runBackstop(stdin, os.Args[1])
	case len(os.Args) > 0 && os.Args[0] == drainerName:
		runDrainer(stdin, os.Args[1:])
	default:
		return false
	}
	return true
}

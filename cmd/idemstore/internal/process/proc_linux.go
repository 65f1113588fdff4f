package process

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxScans bounds the search for processes on a machine where they never stop coming and going.
const maxScans = 50

// tagged returns the live processes whose soft RLIMIT_LOCKS is tag.
func tagged(tag uint64) ([]int, error) {
	var pids []int
	want := strconv.FormatUint(tag, 10)
	seen := map[int]bool{os.Getpid(): true}
	// A process that ends before we look at it may have left a child that the listing missed.
	again := true
	for scans := 0; again && scans < maxScans; scans++ {
		again = false
		names, err := readNames("/proc")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, name := range names {
			pid, err := strconv.Atoi(name)
			if err != nil || seen[pid] {
				continue
			}
			seen[pid] = true
			switch limit := lockLimit(pid); {
			case limit == want && running(pid):
				pids = append(pids, pid)
			case limit == want, limit == "":
				again = true
			}
		}
	}
	slices.Sort(pids)
	return pids, nil
}

func readNames(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// lockLimit returns a process's soft RLIMIT_LOCKS, or "" if it is gone.
func lockLimit(pid int) string {
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, row, _ := strings.Cut(string(limits), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(row), " ")
	return soft
}

// Fields of /proc/PID/stat, counted from the one after the program's name.
const (
	statState   = 0
	statParent  = 1
	statFlags   = 6
	statThreads = 17
)

// stat returns the fields of /proc/PID/stat after the program's name, or nil if it is gone.
func stat(pid int) []string {
	line, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) <= statThreads {
		return nil
	}
	return fields
}

// ancestors yields our parent, its parent and so on, as far as /proc shows them and by its numbers.
func ancestors() iter.Seq[int] {
	return func(yield func(int) bool) {
		self, _ := os.Readlink("/proc/self")
		pid, _ := strconv.Atoi(self)
		for fields := stat(pid); fields != nil; fields = stat(pid) {
			pid, _ = strconv.Atoi(fields[statParent])
			if pid == 0 || !yield(pid) {
				return
			}
		}
	}
}

// running tells a process from a zombie, which stays for good in a container that has no init. A
// process whose first thread has ended looks like one too.
func running(pid int) bool { return isRunning(stat(pid)) }

func isRunning(fields []string) bool {
	return fields != nil && (fields[statState] != "Z" || fields[statThreads] != "1")
}

// killedBeforeExec waits for a child to end, without reaping it, and reports whether a signal
// killed it before it got as far as running its program.
func killedBeforeExec(pid int) bool {
	const (
		exited            = 1    // CLD_EXITED
		forkedWithoutExec = 0x40 // PF_FORKNOEXEC
	)
	var info unix.Siginfo
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err != nil || info.Code == exited {
		return false
	}
	fields := stat(pid)
	if fields == nil {
		return false
	}
	flags, _ := strconv.ParseUint(fields[statFlags], 10, 64)
	// The numbers in a /proc from another PID namespace are other processes, such as kernel threads.
	return flags&forkedWithoutExec != 0 && ownProc()
}

// ownProc reports whether /proc numbers processes as we do.
func ownProc() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}

package process

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// drainerName is the name under which this program does nothing but drain its stdin.
	drainerName = "idemstore-drain"

	// drainerLockFD is where a drainer has the socket that makes it the only one for its pipe.
	drainerLockFD = 3

	// maxDrained is where a drainer gives up, so that `yes |` ends.
	maxDrained = 4 << 30

	// sharerPoll is how often a drainer looks whether the pipe is its own yet.
	sharerPoll = 50 * time.Millisecond

	// A replay reads a named pipe until it has been idle for maxIdle, and for maxNamedDrain at most.
	maxIdle       = time.Second
	maxNamedDrain = 10 * time.Second
)

// stdinPipe returns the name that /proc gives stdin, if that is a pipe or socket whose writer has
// not closed it. Otherwise it returns "".
func stdinPipe() string {
	info, err := os.Stdin.Stat()
	if err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		return ""
	}
	name, _ := os.Readlink("/proc/self/fd/0")
	state := []unix.PollFd{{Fd: 0, Events: unix.POLLRDHUP}}
	_, _ = unix.Poll(state, 0) // It doesn't wait, so no signal cuts it short.
	if state[0].Revents != 0 {
		return ""
	}
	return name
}

// StdinHasWriter reports whether stdin is a pipe that something may still write to.
func StdinHasWriter() bool { return stdinPipe() != "" }

// DrainStdin spares the writer of stdin a broken pipe, by leaving a process behind that reads the
// pipe to its end. We can't do that ourselves, for two reasons. The pipe may stay open and idle,
// as under ssh. And it may be a script's stdin as well, as in a `while read` loop, so the drainer
// takes nothing until our ancestors have let go of the pipe.
//
// Whatever goes wrong, the pipe is left unread: a broken pipe is noticed, and stolen input is not.
func DrainStdin(stdout, stderr *os.File) {
	pipe := stdinPipe()
	if pipe == "" || isStdin(stdout) || isStdin(stderr) { // Holding that socket would keep our reader waiting.
		return
	}
	sharers, err := ancestorsReading(pipe)
	if err != nil {
		return
	}
	if filepath.IsAbs(pipe) {
		if len(sharers) == 0 {
			drainNamedPipe()
		}
		return
	}
	lock, err := lockDrainer(pipe)
	if err != nil {
		return
	}
	defer lock.Close()
	drainer := helperCommand(drainerName, sharers...)
	drainer.Stdin = os.Stdin
	drainer.ExtraFiles = []*os.File{lock}
	_, _ = startChild(drainer, nil)
}

// drainNamedPipe reads stdin to its end, if that comes soon. It can't be left to a drainer: the
// script's next line may open the pipe again, and would get the rest of this writer's data.
func drainNamedPipe() {
	discarded := make([]byte, 64<<10)
	for deadline := time.Now().Add(maxNamedDrain); time.Now().Before(deadline); {
		ready, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, int(maxIdle.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || ready == 0 {
			return
		}
		if _, err := os.Stdin.Read(discarded); err != nil {
			return
		}
	}
}

func isStdin(file *os.File) bool {
	stdin, stdinErr := os.Stdin.Stat()
	info, err := file.Stat()
	return stdinErr == nil && err == nil && os.SameFile(stdin, info)
}

// ancestorsReading returns the PIDs of the ancestors that handed pipe down to us and still have it.
func ancestorsReading(pipe string) ([]string, error) {
	var sharers []string
	for pid := range ancestors() {
		reads, err := readsPipe(strconv.Itoa(pid), pipe)
		if err != nil {
			return nil, err
		}
		if !reads {
			break
		}
		sharers = append(sharers, strconv.Itoa(pid))
	}
	return sharers, nil
}

// readsPipe reports whether a process has the reading end of pipe, under any descriptor.
func readsPipe(pid, pipe string) (bool, error) {
	dir := "/proc/" + pid + "/fd/"
	descriptors, err := readNames(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, fd := range descriptors {
		name, err := os.Readlink(dir + fd)
		if errors.Is(err, fs.ErrPermission) {
			return false, err
		}
		if name != pipe {
			continue
		}
		// A descriptor's permissions tell which end of the pipe it is.
		if end, err := os.Lstat(dir + fd); err != nil || end.Mode()&0o400 != 0 {
			return true, nil
		}
	}
	return false, nil
}

// lockDrainer fails if pipe has a drainer already, so that a loop of replays leaves only one. The
// lock is a name among the abstract sockets, which needs no file and goes with its holder.
func lockDrainer(pipe string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	lock := os.NewFile(uintptr(fd), drainerName)
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("@%s-%s", drainerName, pipe)}); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

// runDrainer throws away what stdin gives, once the processes in sharers have let go of that pipe.
func runDrainer(stdin io.Reader, sharers []string) {
	dropInheritance()
	// A shell moves its stdin between descriptors around a redirection, and one look can miss it.
	const looksToBeSure = 3
	for misses := 0; len(sharers) > 0 && misses < looksToBeSure; time.Sleep(sharerPoll) {
		pipe := stdinPipe()
		if pipe == "" {
			return
		}
		if anyReads(sharers, pipe) {
			misses = 0
		} else {
			misses++
		}
	}
	_, _ = io.CopyN(io.Discard, stdin, maxDrained)
}

func anyReads(pids []string, pipe string) bool {
	return slices.ContainsFunc(pids, func(pid string) bool {
		reads, err := readsPipe(pid, pipe)
		// The descriptors of a zombie, which has none, are hidden like those of another user.
		number, _ := strconv.Atoi(pid)
		return reads || err != nil && running(number)
	})
}

// dropInheritance lets go of the locks, pipes and marks that a drainer's lineage handed down, so
// that nobody is kept waiting for it.
func dropInheritance() {
	descriptors, _ := readNames("/proc/self/fd")
	for _, name := range descriptors {
		fd, _ := strconv.Atoi(name)
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		inherited := err == nil && flags&unix.FD_CLOEXEC == 0
		if inherited && fd > drainerLockFD {
			_ = unix.Close(fd)
		}
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err == nil {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
	}
}

package main

import (
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const ctrlC = "\x03"

// startOnTerminal starts the process in the foreground of a new terminal, and returns its keyboard.
func (p *process) startOnTerminal() (press func(keys string)) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		p.s.Skipf("needs a pseudo-terminal: %v", err)
	}
	p.s.Cleanup(func() { _ = master.Close() })
	require.NoError(p.s, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(p.s, err)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(p.s, err)
	defer terminal.Close()

	p.Stdin, p.Stdout, p.Stderr = terminal, terminal, terminal
	p.SysProcAttr.Setctty = true
	p.start()
	go io.Copy(&p.out, master) //nolint:errcheck // ends with an error when the terminal closes
	return func(keys string) {
		_, err := master.WriteString(keys)
		require.NoError(p.s, err)
	}
}

func TestRunReadsTheTerminal(t *testing.T) {
	s := newSandbox(t)
	p := s.idemstore("run", "--", "sh", "-c", `printf 'name? '; read -r a; read -r b </dev/tty; echo "hello $a $b"`)
	press := p.startOnTerminal()
	p.await("name? ")
	press("Ada\nLovelace\n")
	p.await("hello Ada Lovelace")
	p.exits(0)
}

// Two signals close together can merge into one, so the wrapper is held back until the job has
// handled the terminal's. It starts a new witness when it takes up its own, and a signal that it
// forwards next shows that it has dealt with that.
func TestRunDeliversEachCtrlCOnce(t *testing.T) {
	s := newSandbox(t)
	p := s.idemstore("run", "--", "sh", "-c",
		`trap 'echo INT >>log' INT; trap 'echo USR1 >>log' USR1; echo ready; `+untilReleased)
	press := p.startOnTerminal()
	p.await("ready")
	want := ""
	expect := func(line string) {
		want += line + "\n"
		s.awaitLines("log", strings.Count(want, "\n"))
		require.Equal(t, want, s.read("log"))
	}
	for range 2 {
		before := p.children()
		p.signal(syscall.SIGSTOP)
		press(ctrlC)
		expect("INT")
		p.signal(syscall.SIGCONT)
		s.until("a new witness", func() bool {
			return slices.ContainsFunc(p.children(), func(child string) bool { return !slices.Contains(before, child) })
		})
		p.signal(syscall.SIGUSR1)
		expect("USR1")
	}

	// One from kill(1) has not reached the job, though the wrapper is in the foreground.
	p.signal(syscall.SIGINT)
	expect("INT")
	s.write("release", "")
	p.exits(0)
}

func TestRunFailureAfterCtrlCIsAnInterruption(t *testing.T) {
	s := newSandbox(t)
	p := s.idemstore("run", "--key", "k", "--", "sh", "-c", `trap 'exit 1' INT; echo ready; `+untilReleased)
	press := p.startOnTerminal()
	p.await("ready")
	press(ctrlC)
	p.exits(1)
	assert.Contains(t, s.idemstore("show", "k").exits(0), "interrupted")
}

func startEachOnTerminal(s *sandbox) (p *process, press func(string)) {
	s.write("list", "good\nbad\nlater\n")
	p = s.idemstore("each", "-j", "2", "--key", "k", "list", "--", "sh", "-c", `echo "$1" >>log; `+untilReleased+`; [ "$1" != bad ]`, "sh")
	press = p.startOnTerminal()
	s.awaitLines("log", 2)
	p.await("(0/3)")
	press(ctrlC)
	p.await("letting running items finish")
	return p, press
}

func TestEachFirstCtrlCLetsItemsFinish(t *testing.T) {
	s := newSandbox(t)
	p, _ := startEachOnTerminal(s)
	s.write("release", "")
	p.await("1 done, 0 skipped, 1 failed, 0 interrupted, 1 not reached")
	p.diesOf(syscall.SIGINT)
	assert.Regexp(t, `\A.*\ncompleted .* k/good/\n\z`, s.idemstore("list").exits(0))
}

func TestEachSecondCtrlCInterruptsItems(t *testing.T) {
	s := newSandbox(t)
	p, press := startEachOnTerminal(s)
	press(ctrlC)
	p.await("0 done, 0 skipped, 0 failed, 2 interrupted, 1 not reached")
	p.diesOf(syscall.SIGINT)
}

// An item that is being started is briefly within the terminal's reach.
func TestEachCtrlCAtFullSpeedInterruptsNothing(t *testing.T) {
	s := newSandbox(t)
	s.program("sh", "-c", "seq 50000 >list").exits(0) // far more than can be done before the Ctrl-C
	for round := range 10 {
		p := s.idemstore("each", "-j", "8", "--key", strconv.Itoa(round), "list", "--", "echo", "did")
		press := p.startOnTerminal()
		p.await("did")
		press(ctrlC)
		p.diesOf(syscall.SIGINT)
	}
	assert.Equal(t, "[]\n", s.idemstore("list", "--json", "--state", "interrupted").exits(0))
}

func TestBenchShowsProgress(t *testing.T) {
	s := newSandbox(t)
	p := s.idemstore("bench", "--duration", "1h")
	press := p.startOnTerminal()
	p.await("0% |")
	p.await("sync")
	press(ctrlC)
	p.diesOf(syscall.SIGINT)
}

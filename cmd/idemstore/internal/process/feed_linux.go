package process

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// errTryEnded ends the feeding of a command that has ended.
var errTryEnded = errors.New("the try has ended")

// A Feed gives each try of a command the same data from the pipe or socket on our stdin.
//
// It can't read stdin to its end first. That may stay open and idle, as under ssh, or be a script's
// stdin as well, as in a `while read` loop. So the feed only peeks at stdin, offers the command a page
// at a time, and takes from stdin just the bytes that the command has read. It keeps those for the
// next try.
type Feed struct {
	page []byte // what is on offer

	kept    *os.File // nil until a command has read something
	size    int64    // of kept
	keepErr error    // why kept lacks some of what was taken
}

// NewFeed returns the feed for our stdin, which must be a pipe or a socket. It returns nil on a system
// that can't peek at a pipe.
func NewFeed() *Feed {
	return &Feed{page: make([]byte, os.Getpagesize())}
}

// Start returns the stdin for one try. Call finish when that has ended: an error from it means that
// the command's input was cut short.
func (f *Feed) Start() (stdin *os.File, finish func() error, err error) {
	if f.keepErr != nil {
		return nil, nil, fmt.Errorf("keeping stdin for another try: %w", f.keepErr)
	}
	to, err := newFeedPipe(len(f.page))
	if err != nil {
		return nil, nil, fmt.Errorf("passing on stdin: %w", err)
	}
	fed := make(chan error, 1)
	go func() {
		err := f.feed(to)
		_ = to.data.w.Close() // The command sees the end of its input.
		fed <- err
	}()
	return to.data.r, func() error {
		defer to.close()
		_ = to.ended.w.Close()
		if err := <-fed; err != nil && !errors.Is(err, errTryEnded) {
			return fmt.Errorf("its stdin was cut short: %w", err)
		}
		return nil
	}, nil
}

// Close removes what was kept.
func (f *Feed) Close() {
	if f.kept != nil {
		_ = f.kept.Close()
	}
}

// feed offers what earlier tries have read, and then the rest of stdin.
func (f *Feed) feed(to *feedPipe) error {
	for offset := int64(0); offset < f.size; {
		n, err := f.kept.ReadAt(f.page, offset)
		if n == 0 {
			return err
		}
		if _, err := to.offer(f.page[:n]); err != nil {
			return err
		}
		offset += int64(n)
	}
	for {
		data, err := f.peek(to)
		if err != nil || len(data) == 0 {
			return err
		}
		read, offerErr := to.offer(data)
		if err := cmp.Or(f.take(read), offerErr); err != nil {
			return err
		}
	}
}

// peek waits for the start of what stdin holds, and leaves it there. It is empty at the end.
func (f *Feed) peek(to *feedPipe) ([]byte, error) {
	for {
		n, _, err := unix.Recvfrom(unix.Stdin, f.page, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if errors.Is(err, unix.ENOTSOCK) {
			n, err = f.peekAtPipe(to.scratch)
		}
		if err == nil {
			return f.page[:n], nil
		}
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
		if err := to.await(unix.Stdin, unix.POLLIN); err != nil {
			return nil, err
		}
	}
}

func (f *Feed) peekAtPipe(scratch pipe) (int, error) {
	n, err := unix.Tee(unix.Stdin, int(scratch.w.Fd()), len(f.page), unix.SPLICE_F_NONBLOCK)
	if err != nil {
		return 0, err
	}
	return io.ReadFull(scratch.r, f.page[:n])
}

// take moves n bytes that were peeked at from stdin to what is kept.
func (f *Feed) take(n int) error {
	if n == 0 {
		return nil
	}
	// A read would block if another process has had the bytes meanwhile.
	present, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCINQ)
	if err != nil {
		return err
	}
	if f.keepErr == nil {
		f.keepErr = f.keep(f.page[:n]) // This try goes on regardless.
	}
	_, err = unix.Read(unix.Stdin, f.page[:min(n, present)])
	return err
}

func (f *Feed) keep(data []byte) error {
	if f.kept == nil {
		file, err := os.CreateTemp("", "idemstore-stdin-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // So that a kill leaves nothing.
		f.kept = file
	}
	n, err := f.kept.Write(data)
	f.size += int64(n)
	return err
}

type pipe struct{ r, w *os.File }

// A feedPipe leads to one try of a command.
type feedPipe struct {
	data    pipe // holds one page, so it has room only when it is empty
	ended   pipe // closed when the try has ended
	scratch pipe // for peeking at stdin
}

func newFeedPipe(pageSize int) (*feedPipe, error) {
	p := &feedPipe{}
	var dataErr, endedErr, scratchErr error
	p.data.r, p.data.w, dataErr = os.Pipe()
	p.ended.r, p.ended.w, endedErr = os.Pipe()
	p.scratch.r, p.scratch.w, scratchErr = os.Pipe()
	err := cmp.Or(dataErr, endedErr, scratchErr)
	if err == nil {
		_, err = unix.FcntlInt(p.data.w.Fd(), unix.F_SETPIPE_SZ, pageSize)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *feedPipe) close() {
	for _, end := range []*os.File{p.data.r, p.data.w, p.ended.r, p.ended.w, p.scratch.r, p.scratch.w} {
		_ = end.Close() // It may be closed already, or nil.
	}
}

// offer waits until the command has read data or has ended, and returns how much of it was read.
func (p *feedPipe) offer(data []byte) (read int, err error) {
	if _, err := p.data.w.Write(data); err != nil {
		return 0, err
	}
	awaitErr := p.await(int(p.data.w.Fd()), unix.POLLOUT)
	if awaitErr == nil {
		return len(data), nil
	}
	unread, err := unix.IoctlGetInt(int(p.data.w.Fd()), unix.TIOCINQ)
	if err != nil {
		return 0, err
	}
	return max(len(data)-unread, 0), awaitErr
}

// await waits for an event on fd, or returns errTryEnded.
func (p *feedPipe) await(fd int, event int16) error {
	fds := []unix.PollFd{{Fd: int32(fd), Events: event}, {Fd: int32(p.ended.r.Fd()), Events: unix.POLLIN}}
	const noTimeout = -1
	for {
		_, err := unix.Poll(fds, noTimeout)
		switch {
		case errors.Is(err, unix.EINTR):
		case err == nil && fds[1].Revents != 0:
			return errTryEnded
		default:
			return err
		}
	}
}

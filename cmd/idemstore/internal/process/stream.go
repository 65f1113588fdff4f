package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

const (
	// linger is how long a stream is still read after its command has ended, if something else holds it
	// open: long enough for a filter such as `exec > >(tee log)`, which a daemon can't be told from.
	linger = 250 * time.Millisecond

	// pipeCapacity is the most that a command can leave in a pipe when it ends.
	pipeCapacity = 1 << 20

	// maxUnread is how much output is thrown away once nobody reads it. After that the command gets the
	// broken pipe that it would have had without us, or `yes | head` would never end.
	maxUnread = 1 << 30
)

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// A stream carries one of a command's outputs. While the command runs, a slow reader slows it down. Once it
// has ended, the rest is held in memory, so that recording the result never waits for the reader.
type stream struct {
	out    Output
	r, w   *os.File
	chunks chan []byte // to deliver
	rest   []byte      // read after the command ended
	done   chan error  // from deliver
}

func newStream(out Output) (*stream, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("making a pipe for the command's output: %w", err)
	}
	return &stream{out: out, r: r, w: w, chunks: make(chan []byte), done: make(chan error, 1)}, nil
}

// close releases a stream whose command never started.
func (s *stream) close() {
	_ = s.r.Close()
	_ = s.w.Close()
}

// pump reads the stream until it is closed, or until shortly after the command has ended.
func (s *stream) pump(ended <-chan struct{}) {
	_ = s.w.Close() // The command has its own copy.
	defer s.r.Close()
	go s.deliver()

	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	for len(s.rest) < 2*pipeCapacity {
		n, err := s.r.Read(buf[:])
		s.take(buf[:n], ended)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// The deadline also passes while we are suspended, with the command's last words unread.
			s.take(readBuffered(s.r), ended)
			break
		}
		if err != nil {
			return
		}
	}
	discardForever(s.r)
}

func (s *stream) take(p []byte, ended <-chan struct{}) {
	if len(p) == 0 {
		return
	}
	if s.out.Copy != nil {
		s.out.Copy(p)
	}
	if len(s.rest) == 0 {
		select {
		case s.chunks <- bytes.Clone(p):
			return
		case <-ended:
		}
	}
	s.rest = append(s.rest, p...)
}

func (s *stream) deliver() {
	var err error
	unread := 0
	for p := range s.chunks {
		if err == nil {
			_, err = s.out.Live.Write(p)
		} else if unread <= maxUnread {
			unread += len(p)
			if unread > maxUnread {
				_ = s.r.Close()
			}
		}
	}
	s.done <- err
}

// endSoon tells pump that the command has ended.
func (s *stream) endSoon() {
	if errors.Is(s.r.SetReadDeadline(time.Now().Add(linger)), os.ErrNoDeadline) { // Windows
		time.AfterFunc(linger, func() { _ = s.r.Close() })
	}
}

func (s *stream) flush() error {
	if len(s.rest) > 0 {
		s.chunks <- s.rest
	}
	close(s.chunks)
	if err := <-s.done; !ReaderGone(err) {
		return err
	}
	return nil
}

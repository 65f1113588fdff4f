package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/idemstore/idemstore/internal/group"
)

// logSize is the length of the file, which is written round and round so that a
// sync never has to allocate.
const logSize = 32 << 20

// A logFile does the protocol's two synced writes and nothing else. It gathers
// its callers as idemstore does.
type logFile struct {
	file   *os.File
	queue  *group.Queue[*logWrite]
	buffer []byte
	offset int64
}

type logWrite struct {
	key   string
	value []byte
	err   error
}

func openLogFile(dir string) (store, error) {
	file, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	// A page at a time, or the kernel may cache it in larger units and count those as written.
	page := make([]byte, os.Getpagesize())
	for n := 0; n < logSize && err == nil; n += len(page) {
		_, err = file.Write(page)
	}
	err = errors.Join(err, file.Sync())
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	l := &logFile{file: file}
	l.queue = group.New(l.commit)
	return l, nil
}

func (l *logFile) once(k key, work func(key) []byte) ([]byte, bool, error) {
	if err := l.append(k, encode(claimed, nil)); err != nil {
		return nil, false, err
	}
	result := work(k)
	return result, false, l.append(k, encode(completed, result))
}

func (l *logFile) append(k key, value []byte) error {
	w := &logWrite{key: k.text, value: value}
	ticket, _ := l.queue.Add(w) // the queue is never closed
	err := ticket.Wait(context.Background())
	return errors.Join(err, w.err)
}

func (l *logFile) commit(writes []*logWrite) {
	l.buffer = l.buffer[:0]
	for _, w := range writes {
		l.buffer = append(append(l.buffer, w.key...), w.value...)
	}
	if l.offset+int64(len(l.buffer)) > logSize {
		l.offset = 0
	}
	_, err := l.file.WriteAt(l.buffer, l.offset)
	if err == nil {
		err = syncData(l.file)
	}
	l.offset += int64(len(l.buffer))
	for _, w := range writes {
		w.err = err
	}
}

// fill has nothing to do, since the log is never read.
func (l *logFile) fill(context.Context, int) error { return nil }

func (l *logFile) close() error { return l.file.Close() }

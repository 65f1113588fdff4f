//go:build !linux

package main

import (
	"errors"
	"os"
	"os/exec"
)

func syncData(f *os.File) error { return f.Sync() }

func deviceWritten(string) (uint64, error) { return 0, nil }

func describeMachine(string) (string, error) { return "", errors.New("measuring needs Linux") }

func dieWithParent(*exec.Cmd) {}

func noReadAhead(*os.File) error { return nil }

func evict(*os.File) error { return errors.ErrUnsupported }

func limitFileSize(int64) error { return errors.ErrUnsupported }

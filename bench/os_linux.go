package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"
	"golang.org/x/sys/unix"
)

func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }

// noReadAhead keeps reads of f from making large pages in the cache, which would
// slow the store's small writes.
func noReadAhead(f *os.File) error { return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM) }

// evict drops f from the page cache, which keeps pages that are dirty or mapped.
func evict(f *os.File) error {
	if err := f.Sync(); err != nil {
		return err
	}
	return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
}

// limitFileSize makes this process's writes fail beyond that offset, as on a full disk.
func limitFileSize(size int64) error {
	return unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: uint64(size)})
}

// deviceWritten returns the bytes written so far, by anyone, to the block device
// that holds dir. It is 0 if the file system has no such device.
func deviceWritten(dir string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return 0, err
	}
	fs, err := blockdevice.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	disks, err := fs.ProcDiskstats()
	for _, disk := range disks {
		if unix.Mkdev(disk.MajorNumber, disk.MinorNumber) == stat.Dev {
			return 512 * disk.WriteSectors, nil
		}
	}
	return 0, err
}

// describeMachine names the processor, the kernel and dir's file system.
func describeMachine(dir string) (string, error) {
	var stat unix.Stat_t
	var system unix.Utsname
	proc, err := procfs.NewDefaultFS()
	err = errors.Join(err, unix.Stat(dir, &stat), unix.Uname(&system))
	if err != nil {
		return "", err
	}
	processor, fileSystem := runtime.GOARCH, "an unknown file system"
	if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
		processor = cmp.Or(cpus[0].ModelName, processor)
	}
	mounts, err := procfs.GetMounts()
	for _, mount := range mounts {
		if mount.MajorMinorVer == fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)) {
			fileSystem = mount.FSType
		}
	}
	text := fmt.Sprintf("%d cores of %s, Linux %s, %s.", runtime.NumCPU(), processor, unix.ByteSliceToString(system.Release[:]), fileSystem)
	if fileSystem == "tmpfs" || fileSystem == "ramfs" {
		text += " **That is memory, where a sync does nothing: give `-dir` a folder on a disk.**"
	}
	return text, err
}

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true} // Ctrl-C is the parent's
}

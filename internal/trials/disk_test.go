//go:build linux

package trials

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
)

// A disk is a FUSE file system in memory that promises no more than POSIX: a
// file's bytes and size are durable only after its sync, and a name only after
// its folder's. It can show what a power cut would leave, and fail any change.
type disk struct {
	dir  string
	root *node

	turn sync.Mutex // held for each change, from its hook to its effect
	hook func(change) syscall.Errno
	// forgetful makes a failed sync act as on Linux: the pages stay readable
	// but count as clean, so that no later sync writes them. The next sync of every
	// other descriptor that was open fails too.
	forgetful bool

	mu sync.Mutex // guards the nodes' contents
}

type changeKind string

const (
	create     changeKind = "create"
	rename     changeKind = "rename"
	grow       changeKind = "growth"
	writePages changeKind = "page write"
	writeMeta  changeKind = "meta write"
	writeFrame changeKind = "frame write"
	writeSeal  changeKind = "seal write" // follows a commit that is durable already
	syncFrame  changeKind = "frame sync"
	syncPages  changeKind = "page sync"
	syncMeta   changeKind = "meta sync"
	syncFile   changeKind = "file sync" // fsync, where a commit uses fdatasync
	syncFolder changeKind = "folder sync"
)

func (k changeKind) isSync() bool { return strings.HasSuffix(string(k), "sync") }

// A change is what a hook is asked about before it happens.
type change struct {
	kind   changeKind
	event  event
	name   string
	thread uint32
}

// ignored, from a hook, makes a change report success and do nothing.
const ignored = ^syscall.Errno(0)

func newDisk(t *testing.T) *disk {
	t.Helper()
	// go-fuse would open the device without O_CLOEXEC. A child that inherited it
	// would keep its own requests waiting for ever if this process died.
	fd, err := syscall.Open("/dev/fuse", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	need(t, "/dev/fuse", err)
	d := &disk{dir: mount(t, "fuse", fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,max_read=131072", fd, os.Getuid(), os.Getgid()))}
	d.root = &node{disk: d}
	cached := time.Hour // every change passes through the kernel
	options := &fs.Options{EntryTimeout: &cached, AttrTimeout: &cached}
	options.DisableXAttrs, options.DisableSplice = true, true
	server, err := fuse.NewServer(fs.NewNodeFS(d.root, options), fmt.Sprintf("/dev/fd/%d", fd), &options.MountOptions)
	require.NoError(t, err)
	go server.Serve()
	return d
}

// intercept sets the hook, which is called for one change at a time.
func (d *disk) intercept(hook func(change) syscall.Errno) { d.paused(func() { d.hook = hook }) }

// paused runs fn while nothing changes.
func (d *disk) paused(fn func()) {
	d.turn.Lock()
	defer d.turn.Unlock()
	fn()
}

// A node is a file or a folder.
type node struct {
	fs.Inode
	disk *disk

	live, durable []byte
	writes        []write // not synced
	failedSyncs   int     // that made it forget writes
	log           logWatch

	names   map[string]*node   // durable
	renames []map[string]*node // not synced; each is atomic, and nil removes a name
}

// A descriptor is one opening of a file. The disk's mutex guards it.
type descriptor struct {
	failedSyncs int // of the file, as far as they have been reported here
	hasWritten  bool
	wroteMeta   bool // in its last write
	writesLog   bool // the store writes its log through a descriptor of its own
}

// kindOf tells what a write through d is for.
func (d *descriptor) kindOf(w write) changeKind {
	_, startsFrame := frameAt(w.data, 0)
	last, ok := frameAt(w.data, max(0, len(w.data)-blockSize))
	isSeal := ok && last.isSeal()
	isBlank := len(bytes.Trim(w.data, "\x00")) == 0 // a seal's first half, at the end of the ring
	if !d.hasWritten {
		d.hasWritten, d.writesLog = true, isSeal || isBlank || startsFrame
	}
	d.wroteMeta = w.isMeta()
	switch {
	case d.writesLog && (isSeal || isBlank):
		return writeSeal
	case d.writesLog:
		return writeFrame
	case w.isMeta():
		return writeMeta
	}
	return writePages
}

// A write without data sets the file's size to its offset.
type write struct {
	offset int
	data   []byte
}

func (w write) isMeta() bool { return w.data != nil && w.offset < 2*os.Getpagesize() }

func (w write) applyTo(file []byte) []byte {
	end := w.offset + len(w.data)
	file = append(file, make([]byte, max(0, end-len(file)))...)
	if w.data == nil {
		return file[:end]
	}
	copy(file[w.offset:], w.data)
	return file
}

func (n *node) name() string {
	name, _ := n.Parent()
	return name
}

// change applies a change if the hook lets it.
func (n *node) change(ctx context.Context, kind changeKind, name string, w write, apply func()) (errno syscall.Errno) {
	d := n.disk
	d.paused(func() {
		from, _ := fuse.FromContext(ctx)
		c := change{kind: kind, event: n.log.see(kind, w), name: name, thread: from.Pid}
		if name != storeName {
			c.event = "" // a file that is still being made
		}
		if d.hook != nil {
			errno = d.hook(c)
		}
		if errno == 0 || errno == ignored {
			n.log.passed(kind)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case errno == 0:
			apply()
		case errno == ignored:
			errno = 0
		case errno != syscall.EINTR && kind.isSync() && d.forgetful:
			n.writes = slices.DeleteFunc(n.writes, func(w write) bool { return w.data != nil })
			n.failedSyncs++
		}
	})
	return errno
}

func (n *node) write(ctx context.Context, kind changeKind, w write) syscall.Errno {
	return n.change(ctx, kind, n.name(), w, func() { n.live, n.writes = w.applyTo(n.live), append(n.writes, w) })
}

func (n *node) add(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (inode *fs.Inode, errno syscall.Errno) {
	errno = n.change(ctx, create, name, write{}, func() {
		child := &node{disk: n.disk}
		inode = n.NewPersistentInode(ctx, child, fs.StableAttr{Mode: mode})
		n.renames = append(n.renames, map[string]*node{name: child})
		out.Mode, out.Nlink = 0o700, 1
	})
	return inode, errno
}

func (n *node) Create(ctx context.Context, name string, _, _ uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	inode, errno := n.add(ctx, name, syscall.S_IFREG, out)
	return inode, new(descriptor), fuse.FOPEN_NOFLUSH, errno
}

func (n *node) Mkdir(ctx context.Context, name string, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, syscall.S_IFDIR, out)
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	n.renames = append(n.renames, map[string]*node{name: nil})
	return 0
}

func (n *node) Rename(ctx context.Context, name string, folder fs.InodeEmbedder, to string, flags uint32) syscall.Errno {
	if folder != n || flags != 0 {
		return syscall.ENOTSUP
	}
	return n.change(ctx, rename, name, write{}, func() {
		n.renames = append(n.renames, map[string]*node{name: nil, to: n.GetChild(name).Operations().(*node)})
	})
}

func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	return &descriptor{failedSyncs: n.failedSyncs}, fuse.FOPEN_NOFLUSH, 0
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	out.Mode, out.Nlink, out.Size = 0o700, 1, uint64(len(n.live))
	return 0
}

func (n *node) Setattr(ctx context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	if size, ok := in.GetSize(); ok {
		if errno := n.write(ctx, grow, write{offset: int(size)}); errno != 0 {
			return errno
		}
	}
	return n.Getattr(ctx, nil, out)
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	return fuse.ReadResultData(dest[:copy(dest, n.live[min(int(offset), len(n.live)):])]), 0
}

func (n *node) Write(ctx context.Context, handle fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	w := write{int(offset), slices.Clone(data)}
	n.disk.mu.Lock()
	kind := handle.(*descriptor).kindOf(w)
	n.disk.mu.Unlock()
	if errno := n.write(ctx, kind, w); errno != 0 {
		return 0, errno
	}
	return uint32(len(data)), 0
}

func (n *node) Fsync(ctx context.Context, handle fs.FileHandle, flags uint32) syscall.Errno {
	const dataOnly = 1
	kind := syncPages
	from, ok := handle.(*descriptor)
	if !ok {
		from = new(descriptor) // of a folder
	}
	n.disk.mu.Lock()
	switch {
	case n.IsDir():
		kind = syncFolder
	case flags&dataOnly == 0:
		kind = syncFile
	case from.writesLog:
		kind = syncFrame
	case from.wroteMeta:
		kind = syncMeta
	}
	n.disk.mu.Unlock()
	errno := n.change(ctx, kind, n.name(), write{}, func() {
		for _, w := range n.writes {
			n.durable = w.applyTo(n.durable)
		}
		if n.names == nil {
			n.names = map[string]*node{}
		}
		for _, r := range n.renames {
			maps.Copy(n.names, r)
		}
		n.writes, n.renames = nil, nil
	})
	n.disk.mu.Lock()
	defer n.disk.mu.Unlock()
	if errno == 0 && !n.IsDir() && from.failedSyncs != n.failedSyncs {
		errno = syscall.EIO
	}
	from.failedSyncs = n.failedSyncs
	return errno
}

// contents returns the file at path as its readers see it.
func (d *disk) contents(path string) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	inode := d.root.EmbeddedInode()
	for name := range strings.SplitSeq(strings.TrimPrefix(path, d.dir+"/"), "/") {
		inode = inode.GetChild(name)
	}
	return bytes.Clone(inode.Operations().(*node).live)
}

// A fate is what a power cut does to the changes that are not synced.
type fate string

const (
	dropped   fate = "dropped"   // none reached the disk
	reordered fate = "reordered" // any of them did, whatever their order
	torn      fate = "torn"      // any of their sectors did, and some only in part
)

var fates = []fate{dropped, reordered, torn}

// afterCut returns the file that a power cut now could leave at path, or nil.
func (d *disk) afterCut(path string, f fate, rng *rand.Rand) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	odds := pick(rng, 0.5, 0.5, 0.9)
	lands := func() bool { return f != dropped && rng.Float64() < odds }

	n := d.root
	for name := range strings.SplitSeq(strings.TrimPrefix(path, d.dir+"/"), "/") {
		next := n.names[name]
		for _, r := range n.renames {
			if target, ok := r[name]; ok && lands() {
				next = target
			}
		}
		if n = next; n == nil {
			return nil
		}
	}

	const sector = 512
	file := append([]byte{}, n.durable...)
	for _, w := range n.writes {
		if f != torn || w.data == nil {
			if lands() {
				file = w.applyTo(file)
			}
			continue
		}
		for at := 0; at < len(w.data); at += sector {
			part := w.data[at:min(at+sector, len(w.data))]
			if rng.IntN(4) == 0 {
				part = part[:min(len(part), 1+rng.IntN(pick(rng, 80, sector)))] // a meta page uses 80 bytes
			}
			if lands() {
				file = write{w.offset + at, part}.applyTo(file)
			}
		}
	}
	return file
}

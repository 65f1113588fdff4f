package console

import "errors"

// Windows never answers EAGAIN.

func (Stream) awaitReadable() error { return errors.ErrUnsupported }

func (Stream) awaitWritable() error { return errors.ErrUnsupported }

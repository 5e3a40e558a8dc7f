package shape

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxFrame bounds one event or list item, as client-go does.
	maxFrame = 16 << 20
	// readSize is large because HTTP/2 answers each read of a body with a
	// window update, which is a system call at both ends.
	readSize = 64 << 10
	// maxPooled is the size of frame past which buffers are not worth keeping.
	maxPooled = 1 << 20
)

// ErrGarbled is wrapped by the error for a response that cannot be decoded.
var ErrGarbled = errors.New("garbled response")

var errOversized = fmt.Errorf("an object is larger than %d MiB", maxFrame>>20)

// lenient accepts what apimachinery accepts, which also spares the checks.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// A scratch is the working memory for decoding. It is borrowed only while
// there are bytes to decode, so that an idle watch holds none.
type scratch struct {
	in     input
	stream jsontext.Decoder // reads in

	slice  bytes.Buffer
	memory jsontext.Decoder // reads slice, without copying it

	// What is known of the object being decoded.
	namespace, name, uid, version []byte
	labels                        labelBuilder
	// doc is the JSON that the shape keeps, and versionAt the bounds of the
	// resourceVersion's value in it, or zeros.
	doc       []byte
	versionAt [2]int
	// metadataEnd is where doc has the closing brace of the metadata.
	metadataEnd int
	// managedFields is the JSON that doc leaves out.
	managedFields []byte

	labelSlice   bytes.Buffer
	labelDecoder jsontext.Decoder // reads labelSlice

	apiVersion, kind, text, frame []byte

	strings stringCache

	// raw is the object last read.
	raw Raw
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func borrow() *scratch { return scratches.Get().(*scratch) }

func (s *scratch) release() {
	if s.in.buffer != nil {
		s.in.buffer.Reset(nil)
	}
	s.slice, s.labelSlice, s.raw = bytes.Buffer{}, bytes.Buffer{}, Raw{}
	s.labelDecoder.Reset(&s.labelSlice)
	s.memory.Reset(&s.slice)
	if max(s.in.largest, cap(s.doc), cap(s.frame)) <= maxPooled {
		scratches.Put(s)
	}
}

// open directs s.in and s.stream to body.
func (s *scratch) open(body io.Reader) {
	buffer := s.in.buffer
	if buffer == nil {
		buffer = bufio.NewReaderSize(nil, readSize)
	}
	buffer.Reset(body)
	s.in = input{buffer: buffer}
	s.stream.Reset(&s.in, lenient...)
}

// over returns a decoder of data, which is good until the next call.
func (s *scratch) over(data []byte) *jsontext.Decoder {
	s.slice = *bytes.NewBuffer(data)
	s.memory.Reset(&s.slice, lenient...)
	return &s.memory
}

func (s *scratch) startObject() {
	s.namespace, s.name, s.uid, s.version = s.namespace[:0], s.name[:0], s.uid[:0], s.version[:0]
	s.apiVersion, s.kind, s.doc = s.apiVersion[:0], s.kind[:0], s.doc[:0]
	s.managedFields = s.managedFields[:0]
	s.labels.reset()
}

// identity returns the object just read, without its Value.
func (s *scratch) identity() (*Object, error) {
	if len(s.name) == 0 {
		return nil, errors.New("an object has no metadata.name")
	}
	// These three live and die together, so they share an allocation.
	s.text = append(append(append(s.text[:0], s.name...), s.uid...), s.version...)
	text, uid, version := string(s.text), len(s.name), len(s.name)+len(s.uid)
	return &Object{
		Namespace:       s.strings.intern(s.namespace),
		Name:            text[:uid],
		UID:             text[uid:version],
		ResourceVersion: text[version:],
		Labels:          s.labels.build(),
	}, nil
}

// An input reads a response body. It bounds the size of a frame, and remembers
// how reading failed, to tell a broken connection from bad bytes.
type input struct {
	buffer         *bufio.Reader
	frame, largest int
	err            error
}

func (in *input) startFrame() { in.frame = 0 }

func (in *input) Read(p []byte) (int, error) {
	if in.frame >= maxFrame {
		return 0, errOversized
	}
	n, err := in.buffer.Read(p[:min(len(p), maxFrame-in.frame)])
	in.frame += n
	in.largest = max(in.largest, in.frame)
	if err != nil {
		in.err = err
	}
	return n, err
}

func (in *input) ReadByte() (byte, error) {
	b, err := in.buffer.ReadByte()
	if err != nil {
		in.err = err
	}
	return b, err
}

// explain classifies an error met while decoding what in supplies.
func (in *input) explain(err error) error {
	if in.err == nil {
		return garbled(err)
	}
	if in.err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure of the reader
		return fmt.Errorf("truncated response: %w", io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("reading the response: %w", in.err)
}

// garbled quotes its cause, which may be an unexpected EOF within a frame that
// arrived whole.
func garbled(cause error) error { return fmt.Errorf("%w: %s", ErrGarbled, cause.Error()) }

// A stringCache shares short strings that recur, in constant space.
type stringCache [1024]string

var stringSeed = maphash.MakeSeed()

// intern works on a nil cache too, and then shares nothing.
func (c *stringCache) intern(text []byte) string {
	if c == nil || len(text) == 0 || len(text) > 64 {
		return string(text)
	}
	slot := &c[maphash.Bytes(stringSeed, text)%uint64(len(c))]
	if *slot != string(text) {
		*slot = string(text)
	}
	return *slot
}

package shape

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// An Event is one frame of a watch.
type Event struct {
	Type watch.EventType
	// Raw is nil in a bookmark. It is good until the next event is asked for.
	Raw *Raw
	// Version is the resourceVersion of the object or the bookmark.
	Version string
	// InitialEventsEnd marks the bookmark that ends the initial state.
	InitialEventsEnd bool
}

// An EventReader decodes the response to a watch.
type EventReader struct {
	decoder  *Decoder
	protobuf bool
	body     lookahead
	// busy holds the last event, and then any bytes of the next frame.
	busy *scratch
	err  error
}

// Events returns a reader of the events in body.
func (d *Decoder) Events(body io.Reader, contentType string) *EventReader {
	body = d.guard(body, contentType)
	return &EventReader{decoder: d, protobuf: isProtobuf(contentType), body: lookahead{rest: body}}
}

const whitespace = " \t\r\n"

// Next returns an event as soon as its frame is complete. The error is io.EOF
// when the stream ends between frames, an *apierrors.StatusError for an ERROR
// event, and otherwise as for Decoder. Every error is final.
func (r *EventReader) Next() (Event, error) {
	if r.busy != nil && r.drained() {
		r.release()
	}
	if r.err == nil && r.busy == nil {
		r.err = r.await()
	}
	if r.err != nil {
		return Event{}, r.err
	}

	s, read := r.busy, r.decoder.jsonEvent
	if r.protobuf {
		read = r.decoder.protoEvent
	}
	s.in.startFrame()
	event, status, err := read(s)
	if err != nil {
		r.err = s.in.explain(err)
	} else if status != nil {
		r.err = &apierrors.StatusError{ErrStatus: *status}
	}
	if r.err != nil {
		r.release()
		return Event{}, r.err
	}
	if event.Raw != nil {
		event.Version = event.Raw.identity.ResourceVersion
	}
	return event, nil
}

func (r *EventReader) release() {
	r.busy.release()
	r.busy = nil
}

// await blocks until a frame starts, and only then borrows memory for it.
func (r *EventReader) await() error {
	for {
		if !r.protobuf {
			r.body.ahead = bytes.TrimLeft(r.body.ahead, whitespace)
		}
		switch {
		case len(r.body.ahead) > 0:
			r.busy = borrow()
			r.busy.open(&r.body)
			return nil
		case r.body.err == io.EOF: //nolint:errorlint // a wrapped EOF is a failure of the reader
			return io.EOF
		case r.body.err != nil:
			return fmt.Errorf("reading the response: %w", r.body.err)
		}
		r.body.fill()
	}
}

// drained reports whether r.busy holds nothing of the next frame.
func (r *EventReader) drained() bool {
	buffer := r.busy.in.buffer
	if r.protobuf {
		return buffer.Buffered() == 0
	}
	buffered, _ := buffer.Peek(buffer.Buffered())
	return len(bytes.TrimLeft(r.busy.stream.UnreadBuffer(), whitespace)) == 0 && len(bytes.TrimLeft(buffered, whitespace)) == 0
}

// A lookahead is a reader that can wait for data with a small buffer. It keeps
// the reader's error, which a borrowed buffer would take away with it.
type lookahead struct {
	rest  io.Reader
	ahead []byte
	err   error
	space [512]byte
}

func (l *lookahead) fill() {
	var n int
	n, l.err = l.rest.Read(l.space[:])
	l.ahead = l.space[:n]
}

func (l *lookahead) Read(p []byte) (n int, err error) {
	if len(l.ahead) > 0 {
		n = copy(p, l.ahead)
		l.ahead = l.ahead[n:]
	} else if l.err == nil {
		n, l.err = l.rest.Read(p)
	}
	if n > 0 {
		return n, nil
	}
	return 0, l.err
}

func (d *Decoder) jsonEvent(s *scratch) (Event, *metav1.Status, error) {
	var event Event
	// What cannot be decoded in passing: a bookmark, a status, or an object
	// that came before its type.
	var deferred []byte
	dec := &s.stream
	err := members(dec, "an event", func(name []byte) (err error) {
		switch {
		case string(name) == "type" && event.Type == "":
			err = readText(dec, &s.text, "an event's type")
			event.Type = watch.EventType(s.strings.intern(s.text))
		case string(name) != "object":
			err = skip(dec)
		case isChange(event.Type):
			event.Raw, err = d.read(s, dec)
		default:
			deferred, err = dec.ReadValue()
			deferred = bytes.Clone(deferred)
		}
		return err
	})
	switch {
	case err != nil || event.Raw != nil:
	case deferred == nil:
		err = errors.New("an event has no object")
	case isChange(event.Type):
		event.Raw, err = d.read(s, s.over(deferred))
	case event.Type == watch.Bookmark:
		var partial metav1.PartialObjectMetadata
		err = json.Unmarshal(deferred, &partial, likeAPIMachinery)
		event = bookmark(&partial)
	case event.Type == watch.Error:
		var status metav1.Status
		return event, &status, json.Unmarshal(deferred, &status, likeAPIMachinery)
	default:
		err = unknownType(event.Type)
	}
	return event, nil, err
}

func isChange(t watch.EventType) bool {
	return t == watch.Added || t == watch.Modified || t == watch.Deleted
}

func bookmark(partial *metav1.PartialObjectMetadata) Event {
	return Event{
		Type:             watch.Bookmark,
		Version:          partial.ResourceVersion,
		InitialEventsEnd: partial.Annotations[metav1.InitialEventsAnnotationKey] == "true",
	}
}

func unknownType(t watch.EventType) error { return fmt.Errorf("unknown event type %.32q", t) }

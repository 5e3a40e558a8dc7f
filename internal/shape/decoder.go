package shape

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/jsonpath"
)

// A Decoder turns responses about one kind into Objects of one shape. Objects
// share no memory with what they were read from.
//
// An object that does not fit the shape is no error of decoding: see Object.Err.
// Errors wrap the reader's own error, io.ErrUnexpectedEOF for a response that
// was cut short, or ErrGarbled.
type Decoder struct {
	// AnyDepth lets a stream or a list hold objects nested as deep as the server
	// allows, which are otherwise ErrGarbled. It makes decoding half again as slow.
	AnyDepth bool

	plan
	shape            Shape
	steps            []jsonpath.Node
	apiVersion, kind string
}

// NewDecoder returns a Decoder for one goroutine at a time. kind stands in for
// the apiVersion and kind that the items of a built-in kind's list lack, so
// that an object is the same whether it was streamed or paged.
func NewDecoder(s Shape, kind schema.GroupVersionKind) *Decoder {
	d := &Decoder{shape: s, plan: plan{keep: keepNothing}}
	d.apiVersion, d.kind = kind.ToAPIVersionAndKind()
	if s.structType != nil {
		d.plan = planOf(s.structType)
	} else if s.path != "" {
		path, _ := compilePath(s.path) // Field has accepted it
		d.plan, d.steps = path.plan, path.steps
	}
	return d
}

// Object decodes one JSON object.
func (d *Decoder) Object(data []byte) (*Object, error) {
	s := borrow()
	defer s.release()
	dec := s.over(data)
	err := s.scan(dec, d.keep)
	if err == nil {
		err = atEnd(dec)
	}
	var o *Object
	if err == nil {
		o, err = d.finish(s)
	}
	if err != nil {
		return nil, garbled(err)
	}
	return o, nil
}

// Single decodes the response to a GET.
func (d *Decoder) Single(body io.Reader, contentType string) (*Object, error) {
	data, err := io.ReadAll(io.LimitReader(body, maxFrame+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the response: %w", err)
	case len(data) > maxFrame:
		return nil, garbled(errOversized)
	case !isProtobuf(contentType):
		return d.Object(data)
	}
	s := borrow()
	defer s.release()
	o, err := d.protoObject(s, data)
	if err != nil {
		return nil, garbled(err)
	}
	return o, nil
}

// List decodes one page of a list, holding one item at a time. After an error,
// the items passed to each are not the whole page.
func (d *Decoder) List(body io.Reader, contentType string, each func(*Object)) (metav1.ListMeta, error) {
	s := borrow()
	defer s.release()
	s.open(d.guard(body, contentType))
	read := d.jsonList
	if isProtobuf(contentType) {
		read = d.protoList
	}
	meta, err := read(s, each)
	if err != nil {
		return metav1.ListMeta{}, s.in.explain(err)
	}
	return meta, nil
}

func (d *Decoder) jsonList(s *scratch, each func(*Object)) (metav1.ListMeta, error) {
	var meta metav1.ListMeta
	var kind []byte
	var hasItems bool
	dec := &s.stream
	err := members(dec, "the list", func(name []byte) error {
		switch string(name) {
		case "kind":
			return readText(dec, &kind, "kind")
		case "metadata":
			value, err := dec.ReadValue()
			if err != nil {
				return err
			}
			return json.Unmarshal(value, &meta, likeAPIMachinery)
		case "items":
			if hasItems = true; dec.PeekKind() == 'n' {
				break
			}
			return elements(dec, "items", func() error {
				s.in.startFrame()
				o, err := d.read(s, dec)
				if err == nil {
					each(o)
				}
				return err
			})
		}
		return skip(dec)
	})
	if err != nil {
		return meta, err
	}
	// An aggregated server may leave out the items of an empty list.
	if !hasItems && string(kind) != d.kind+"List" && string(kind) != partialListKind {
		return meta, fmt.Errorf("want a list, got kind %.64q", kind)
	}
	return meta, atEnd(dec)
}

// read decodes the object that dec is at.
func (d *Decoder) read(s *scratch, dec *jsontext.Decoder) (*Object, error) {
	if err := s.scan(dec, d.keep); err != nil {
		return nil, err
	}
	return d.finish(s)
}

func (d *Decoder) finish(s *scratch) (*Object, error) {
	o, err := s.identity()
	if err == nil && d.shape != Metadata {
		d.fill(s, o)
	}
	return o, err
}

func atEnd(dec *jsontext.Decoder) error {
	if _, err := dec.ReadToken(); err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return errors.New("text follows the JSON value")
	}
	return nil
}

func isProtobuf(contentType string) bool { return strings.HasPrefix(contentType, mediaProtobuf) }

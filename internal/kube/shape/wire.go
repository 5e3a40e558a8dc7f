package shape

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Wire returns all that the response held of the object: its protobuf message without the
// envelope, or its JSON with apiVersion and kind. The bytes are good only as long as r is.
func (r *Raw) Wire() (data []byte, protobuf bool) {
	if r.protobuf != nil {
		return r.protobuf, true
	}
	s := r.scratch
	data, _ = jsontext.AppendQuote(append(s.frame[:0], `{"apiVersion":`...), r.decoder.apiVersion) // bad UTF-8 is replaced
	data, _ = jsontext.AppendQuote(append(data, `,"kind":`...), r.decoder.kind)
	data = append(slices.Grow(data, len(s.doc)+len(s.managedFields)+len(`,"managedFields":`)), ',')
	// The metadata has a name, so a member can go before its closing brace.
	data = append(data, s.doc[1:s.metadataEnd]...)
	if len(s.managedFields) > 0 {
		data = append(append(data, `,"managedFields":`...), s.managedFields...)
	}
	data = append(data, s.doc[s.metadataEnd:]...)
	s.frame = data // for the next object
	return data, false
}

// FromWire hands to use the object that Raw.Wire returned data for.
func (d *Decoder) FromWire(data []byte, protobuf bool, use func(*Raw) error) error {
	if !protobuf {
		return d.Object(data, use)
	}
	s := borrow()
	defer s.release()
	raw, err := d.protoMessage(s, data)
	if err != nil {
		return garbled(err)
	}
	return use(raw)
}

// FromJSON decodes the JSON that Raw.Wire returned for an object into a struct shape's value,
// with all its members and before any transform. Its error is failure.Misfit.
func (s Shape) FromJSON(data []byte, kind string, identity *Object) (any, error) {
	scratch := borrow()
	defer scratch.release()
	scratch.doc = append(scratch.doc[:0], data...)
	return projection{s.plan(), s, kind}.value(scratch, identity)
}

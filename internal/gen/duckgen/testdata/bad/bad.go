package bad

import "io"

// Each marked line ends with what duck-gen must say about it.

// +genduck
type Text string // want: Text is not a struct

// +genduck
type hidden struct{} // want: it is not exported

// +genduck
type Other = Fine // want: it is an alias

// +genduck
type Box[T any] struct{} // want: it has type parameters

// +genduck
type Interface Fine // want: "interface" cannot name its package

// +genduck
type Internal Fine // want: "internal" cannot name its package

// +genduck
type Empty struct{ n int } // want: it has no field that JSON fills

// +genduck
type Untagged struct{ Status string } // want: field Untagged.Status has no json name

// +genduck
type Piped struct { // want: JSON cannot fill field Piped.Steps[].Done of type chan bool
	Steps []struct {
		Done chan bool `json:"done"`
	} `json:"steps"`
}

// +genduck
type Streamed struct { // want: JSON cannot fill field Streamed.Body of type io.Reader
	Body io.Reader `json:"body"`
}

// +genduck
type Keyed struct { // want: JSON cannot fill field Keyed.By of type map[bool]string
	By map[bool]string `json:"by"`
}

// +genduck
type Broken struct { // want: the type of field Broken.Spec does not compile
	Spec Undeclared `json:"spec"`
}

// +genduck
type Indirect Fine // want: its GetFullType method must be just

func (i *Indirect) GetFullType() any { return i }

// +genduck
type Fine struct {
	Name string `json:"name"`
}

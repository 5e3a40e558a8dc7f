package good

import "time"

// +genduck

// Built has its marker in a block of its own.
type Built struct {
	Status struct {
		Image    string            `json:"image"`
		At       time.Time         `json:"at"`
		ByPort   map[int32]string  `json:"byPort"`
		Anything any               `json:"anything"`
		Parent   *Built            `json:"parent"`
		Done     chan struct{}     `json:"-"`
		Notes    map[string][]byte `json:"notes"`
	} `json:"status"`
	private func()
}

type (
	// Unmarked follows a marked type.
	Unmarked chan int

	// Scaled is a part of an object, as Knative's duck types are.
	// +genduck
	Scaled int32
)

func (*Scaled) GetFullType() any { return &WithScale{} }

type WithScale struct {
	Replicas Scaled `json:"replicas"`
}

// +genduck=false
type Off int

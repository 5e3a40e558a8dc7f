package main

// +genduck
type Built struct {
	Image string `json:"image"`
}

func main() {}

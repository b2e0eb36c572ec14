PRICES = {
    "espresso": 2.50,
    "iced tea": 35.00,
    "lemonade": 3.00,
}

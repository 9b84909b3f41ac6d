def refuse(message):
    raise ValueError(message)


def refuse_tens(number):
    if number % 10 == 0:
        raise ValueError(f"{number} is round")
    return number
